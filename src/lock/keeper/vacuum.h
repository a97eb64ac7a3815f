/*
 * vacuum.h
 *		Has the keeper's tables vacuumed when autovacuum would come too late.
 */
#ifndef LOCKFENCE_VACUUM_H
#define LOCKFENCE_VACUUM_H

#include "common/relations.h"

extern void vacuum_note_dead_rows(LfRelation table, int count);

/* Needs a transaction. Does not wait for the vacuum. */
extern void vacuum_if_needed(LfInstall install);

#endif
