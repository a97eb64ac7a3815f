/*
 * vacuum.h
 *		Has the lock table vacuumed when autovacuum would come too late.
 */
#ifndef LOCKFENCE_VACUUM_H
#define LOCKFENCE_VACUUM_H

#include "lock/batch.h"

extern void vacuum_note_dead_rows(int count);

/* Does not wait for it. */
extern void vacuum_if_needed(const Batch *batch);

#endif
