/*
 * waits.c
 *		Stands in for lightweight locks, latches, the client's socket and the bell.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/faults.h"
#include "common/compat.h"
#include "lock/ipc/bell.h"
#include "test/simulator/standins/standins.h"

#define MAX_HELD_LOCKS 4
#define EXCLUSIVELY_HELD PG_UINT32_MAX

static PER_PROCESS LWLock *held[MAX_HELD_LOCKS];
static PER_PROCESS int held_count;

/* A lock's state is the number of those who share it, or EXCLUSIVELY_HELD. */
bool
LWLockAcquire(LWLock *lock, LWLockMode mode)
{
	check(!LWLockHeldByMe(lock), NO_CRASH, "a process waits for a lock that it holds");
	Assert(held_count < MAX_HELD_LOCKS);
	HOLD_INTERRUPTS();
	step();
	while (mode == LW_EXCLUSIVE ? lock->state.value != 0 : lock->state.value == EXCLUSIVELY_HELD)
	{
		lock->tranche = true; /* somebody waits */
		sleep_on(lock, NEVER);
	}
	lock->state.value = mode == LW_EXCLUSIVE ? EXCLUSIVELY_HELD : lock->state.value + 1;
	held[held_count++] = lock;
	return true;
}

void
LWLockRelease(LWLock *lock)
{
	int position = 0;

	Assert(LWLockHeldByMe(lock));
	while (held[position] != lock)
		position++;
	held[position] = held[--held_count];
	lock->state.value = lock->state.value == EXCLUSIVELY_HELD ? 0 : lock->state.value - 1;
	if (lock->tranche)
		wake(lock);
	lock->tranche = false;
	RESUME_INTERRUPTS();
	step();
}

void
LWLockReleaseAll(void)
{
	while (held_count > 0)
	{
		HOLD_INTERRUPTS();
		LWLockRelease(held[held_count - 1]);
	}
}

bool
LWLockHeldByMe(LWLock *lock)
{
	for (int i = 0; i < held_count; i++)
	{
		if (held[i] == lock)
			return true;
	}
	return false;
}

bool
LWLockHeldByMeInMode(LWLock *lock, LWLockMode mode)
{
	return LWLockHeldByMe(lock) &&
		   (lock->state.value == EXCLUSIVELY_HELD) == (mode == LW_EXCLUSIVE);
}

void
SetLatch(Latch *latch)
{
	if (!latch->is_set)
		wake(latch);
	latch->is_set = true;
}

void
ResetLatch(Latch *latch)
{
	latch->is_set = false;
}

static void
await(const void *channel, TimestampTz until)
{
	SqlCall *call = me->session != NULL ? me->session->call : NULL;

	check(held_count == 0, NO_CRASH, "a process sleeps with a lightweight lock");
	foreach_request(request, call) call_sleeps(request, InterruptHoldoffCount == 0);
	sleep_interruptibly(channel, until);
	foreach_request(request, call) call_wakes(request);
}

int
WaitLatch(Latch *latch, int wakeEvents, long timeout, uint32 wait_event_info)
{
	TimestampTz until = (wakeEvents & WL_TIMEOUT) ? present + MILLISECONDS(timeout) : NEVER;

	step();
	while (!latch->is_set && present < until)
		await(latch, until);
	return latch->is_set ? WL_LATCH_SET : WL_TIMEOUT;
}

bool
pq_check_connection(void)
{
	return (me->signals & SIGNAL_CLIENT_GONE) == 0;
}

int
WaitEventSetWait(WaitEventSet *set, long timeout, WaitEvent *occurred_events, int nevents,
				 uint32 wait_event_info)
{
	if (pq_check_connection() && WaitLatch(MyLatch, WL_TIMEOUT, timeout, 0) == WL_TIMEOUT)
		return 0;
	occurred_events->events = pq_check_connection() ? WL_LATCH_SET : WL_SOCKET_CLOSED;
	return 1;
}

void
bell_init(Bell *bell)
{
	bell->rings.value = 0;
}

Tones
bell_tone(uint64 number)
{
	return (Tones) 1 << (number % 32);
}

uint32
bell_rings(Bell *bell)
{
	step();
	return bell->rings.value;
}

/* Each tone is a channel. */
static char tones_heard[32];

bool
bell_sleep(Bell *bell, uint32 rings, Tones tone, int64 until, uint32 wait_event)
{
	step();
	if (bell->rings.value == rings)
		await(&tones_heard[pg_rightmost_one_pos32(tone)], server.started_at + until);
	return me->signals == 0 && present < server.started_at + until;
}

void
bell_ring(Bell *bell, Tones tones)
{
	bell->rings.value++;
	for (; tones != NO_TONES; tones &= tones - 1)
		wake(&tones_heard[pg_rightmost_one_pos32(tones)]);
}
