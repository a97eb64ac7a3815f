/*
 * blockers.c
 *		Who waits for whom, in a copy of the lock table.
 */
#include "postgres.h"

#include "fence/blockers.h"

const LockInstanceData *
lf_awaited_lock(const LockData *locks, int pid)
{
	for (int i = 0; i < locks->nelements; i++)
	{
		if (locks->locks[i].pid == pid && locks->locks[i].waitLockMode != NoLock)
			return &locks->locks[i];
	}
	return NULL;
}

/* Whoever waits for a row holds the heavyweight lock on it, or is queued for that. */
const LOCKTAG *
lf_awaited_row(const LockData *locks, int pid)
{
	for (int i = 0; i < locks->nelements; i++)
	{
		if (locks->locks[i].pid == pid && locks->locks[i].locktag.locktag_type == LOCKTAG_TUPLE)
			return &locks->locks[i].locktag;
	}
	return NULL;
}

List *
lf_lock_holders(const LockData *locks, const LockInstanceData *wait, LOCKMASK also)
{
	LOCKMASK modes = GetLockTagsMethodTable(&wait->locktag)->conflictTab[wait->waitLockMode] | also;
	List *pids = NIL;

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *held = &locks->locks[i];

		/* A prepared transaction has no pid. */
		if (held->pid != 0 && held->pid != wait->pid && (held->holdMask & modes) != 0 &&
			memcmp(&held->locktag, &wait->locktag, sizeof(LOCKTAG)) == 0)
			pids = lappend_int(pids, held->pid);
	}
	return pids;
}

bool
lf_waits_for(const LockData *locks, int waiter, int holder)
{
	List *reached = list_make1_int(waiter);

	for (int i = 0; i < list_length(reached); i++)
	{
		const LockInstanceData *wait = lf_awaited_lock(locks, list_nth_int(reached, i));

		if (wait != NULL)
			reached = list_concat_unique_int(reached, lf_lock_holders(locks, wait, 0));
	}
	return list_member_int(reached, holder);
}
