/*
 * wait_events.c
 *		The names under which waits show in pg_stat_activity.
 */
#include "postgres.h"

#include "common/compat.h"
#include "lock/ipc/wait_events.h"

uint32
lf_wait_event(LfWait wait)
{
	static const char *const names[LF_WAIT_COUNT] = {
		[LF_WAIT_REPLY] = "LockfenceReply",
		[LF_WAIT_QUEUE] = "LockfenceQueue",
		[LF_WAIT_WATCH] = "LockfenceWatch",
		[LF_WAIT_KEEPER_MAIN] = "LockfenceKeeperMain",
	};
	static uint32 events[LF_WAIT_COUNT];

	if (events[wait] == 0)
		events[wait] = compat_new_wait_event(names[wait]);
	return events[wait];
}
