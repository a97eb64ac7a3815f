/*
 * eviction.c
 *		Gives the guard registry and the fence their turns to end stale transactions.
 *
 * Neither needs the lock table, so this goes on while that is locked.
 */
#include "postgres.h"

#include "access/xact.h"

#include "common/settings.h"
#include "lock/for_fence.h"
#include "lock/ipc/clock.h"
#include "lock/keeper/eviction.h"

#define LONGEST_TASK_INTERVAL MILLISECONDS(250)

/* The library sets this as it is loaded. */
static LfKeeperTask task;

void
lf_set_keeper_task(LfKeeperTask given)
{
	task = given;
}

TimestampTz
evict_if_due(Keeper *keeper, TimestampTz now)
{
	if (now >= Min(keeper->task_due_at, keeper->guards.eviction_due_at))
	{
		int64 interval = LONGEST_TASK_INTERVAL;

		StartTransactionCommand();
		if (now >= keeper->guards.eviction_due_at)
			guards_evict(&keeper->guards, lf_evict_after(), now);
		if (task.run != NULL)
			interval = task.run();
		CommitTransactionCommand();
		keeper->task_due_at = now + Min(interval, LONGEST_TASK_INTERVAL);
	}
	return Min(keeper->task_due_at, keeper->guards.eviction_due_at);
}

bool
eviction_is_awaited(const Keeper *keeper)
{
	return keeper->guards.awaits_eviction || (task.is_awaited != NULL && task.is_awaited());
}
