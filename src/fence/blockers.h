/*
 * blockers.h
 *		Who waits for whom, in a copy of the lock table from GetLockStatusData.
 */
#ifndef LOCKFENCE_BLOCKERS_H
#define LOCKFENCE_BLOCKERS_H

#include "nodes/pg_list.h"
#include "storage/lock.h"

/* The lock that the process sleeps on, or NULL. */
extern const LockInstanceData *lf_awaited_lock(const LockData *locks, int pid);

/* The row that the process waits for, or NULL. */
extern const LOCKTAG *lf_awaited_row(const LockData *locks, int pid);

/* The pids of those who hold the awaited lock in a conflicting mode, or in one of "also". */
extern List *lf_lock_holders(const LockData *locks, const LockInstanceData *wait, LOCKMASK also);

/* Whether the first process waits for the second, directly or through others. */
extern bool lf_waits_for(const LockData *locks, int waiter, int holder);

#endif
