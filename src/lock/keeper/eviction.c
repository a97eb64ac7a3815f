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
#include "lock/ipc/guard_registry.h"
#include "lock/keeper/eviction.h"

#define LONGEST_TASK_INTERVAL MILLISECONDS(250)

static LfKeeperTask task;
static TimestampTz task_due_at;

void
lf_set_keeper_task(LfKeeperTask given)
{
	task = given;
}

TimestampTz
evict_if_due(LfInstall install, TimestampTz now)
{
	if (now >= Min(task_due_at, guards_eviction_due_at()))
	{
		int64 interval = LONGEST_TASK_INTERVAL;

		StartTransactionCommand();
		if (now >= guards_eviction_due_at())
			guards_evict(install, lf_evict_after());
		if (task.run != NULL)
			interval = task.run();
		CommitTransactionCommand();
		task_due_at = now + Min(interval, LONGEST_TASK_INTERVAL);
	}
	return Min(task_due_at, guards_eviction_due_at());
}

bool
eviction_is_awaited(void)
{
	return guards_await_eviction() || (task.is_awaited != NULL && task.is_awaited());
}
