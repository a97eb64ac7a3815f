/*
 * vacuum.h
 *		Has the keeper's tables vacuumed when autovacuum would come too late.
 */
#ifndef LOCKFENCE_VACUUM_H
#define LOCKFENCE_VACUUM_H

#include "postmaster/bgworker.h"

#include "common/relations.h"

typedef struct Vacuum
{
	int64 dead_rows[LF_RELATION_COUNT]; /* that the keeper has left since each table's vacuum */
	BackgroundWorkerHandle *worker;
} Vacuum;

/* It needs a transaction, and does not wait for the vacuum. */
extern void vacuum_if_needed(Vacuum *state, LfInstall install);

#endif
