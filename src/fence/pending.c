/*
 * pending.c
 *		Tells the keeper on behalf of which token this process may be waiting.
 *
 * A process that sleeps on a lock cannot start a keeper, so that is seen to
 * first. It is needed only once two tokens meet at one table.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"

#include "common/monotonic.h"
#include "common/settings.h"
#include "fence/eviction.h"
#include "fence/pending.h"
#include "lock/for_fence.h"

#define KEEPER_POLL_MS 5
#define KEEPER_PATIENCE MILLISECONDS(250)
#define NO_KEEPER_PAUSE MILLISECONDS(10000)

typedef struct StatementEnd
{
	MemoryContextCallback callback;
	uint64 pending;
} StatementEnd;

static uint64 mark_wait;

static bool
lacks_keeper(const PendingWrite *write)
{
	return !lf_has_keeper() && lf_has_rival(lf_my_writer(), write);
}

static bool
is_worth_waiting_for_keeper(int64 began, int64 now)
{
	pg_atomic_uint64 *no_keeper_until = lf_no_keeper_until();

	if (now < (int64) pg_atomic_read_u64(no_keeper_until))
		return false;
	if (now - began < KEEPER_PATIENCE)
		return true;
	pg_atomic_write_u64(no_keeper_until, now + NO_KEEPER_PAUSE);
	return false;
}

/* False if a lower token can only be queued for the mark, perhaps behind this transaction. */
static bool
may_be_held_lower(MarkId id, int64 token)
{
	Mark mark = {.id = id};

	lf_mark_read(&mark);
	return mark.token < token && !mark.written_by_me;
}

/*
 * There may be no worker slot for it. The session then stays awake while a lower
 * token holds the very mark, and evicts that one itself. It is in no lock's queue
 * meanwhile, so lower tokens that come later keep behind it of their own accord.
 */
static void
await_keeper(const PendingWrite *write, MarkId id)
{
	int64 began = lf_monotonic_now();
	bool may_evict = write->is_at_mark && may_be_held_lower(id, write->token);

	do
	{
		int64 now = lf_monotonic_now();
		bool is_timed_out = LockTimeout > 0 && now - began >= MILLISECONDS(LockTimeout);
		bool is_blocked;

		lf_ensure_keeper();
		is_blocked = (may_evict && lf_evict_at_mark(write, began)) ||
					 (write->is_at_mark && lf_would_overtake(write));
		if (!is_blocked && (is_timed_out || !is_worth_waiting_for_keeper(began, now)))
			return;
		if (is_timed_out)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("canceling statement due to lock timeout"));
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, KEEPER_POLL_MS,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	} while (lacks_keeper(write));
}

/* Returns its id, or 0 if nobody is to be evicted. */
static uint64
begin_pending(const Fence *fence, const char *key, int64 token, bool is_at_mark)
{
	int evict_after = fence->lock == NULL ? lf_evict_after() : -1;
	MarkId mark = {.table = fence->table, .key = key};
	PendingWrite write;
	uint64 id;

	if (evict_after < 0)
		return 0;
	write = (PendingWrite){.token = token,
						   .table = fence->table,
						   .scope = fence->key_column == NULL ? WHOLE_TABLE
									: is_at_mark			  ? ONE_KEY
															  : ROW_OF_ANY_KEY,
						   .is_at_mark = is_at_mark,
						   .mark = lf_mark_hash(mark),
						   .evict_after = MILLISECONDS(evict_after),
						   .wins_deadlocks = evict_after <= DeadlockTimeout};
	namestrcpy(&write.table_name, fence->table_name);
	id = lf_publish_pending(&write);
	if (lacks_keeper(&write))
		await_keeper(&write, mark);
	return id;
}

void
lf_begin_mark_wait(const Fence *fence, const char *key, int64 token)
{
	mark_wait = begin_pending(fence, key, token, true);
}

void
lf_end_mark_wait(void)
{
	if (mark_wait != 0)
		lf_withdraw_pending(mark_wait);
}

static void
end_row_waits(void *arg)
{
	lf_withdraw_pending(((StatementEnd *) arg)->pending);
}

void
lf_begin_row_waits(const Fence *fence, int64 token, MemoryContext lifetime)
{
	StatementEnd *end = MemoryContextAlloc(lifetime, sizeof(StatementEnd));

	*end = (StatementEnd){.callback = {.func = end_row_waits, .arg = end},
						  .pending = begin_pending(fence, NULL, token, false)};
	if (end->pending != 0)
		MemoryContextRegisterResetCallback(lifetime, &end->callback);
}
