/*
 * admit.c
 *		Lets a token through a fence, or refuses it.
 *
 * A mark that this transaction holds cannot change under it, so it remembers
 * those, and all rows after the first cost one hash lookup. It may forget them
 * at any time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "common/errors.h"
#include "fence/admit.h"
#include "fence/writers.h"
#include "fence/pending.h"
#include "fence/mark_map.h"
#include "fence/protocol.h"
#include "fence/refusal.h"
#include "fence/seed.h"
#include "lock/for_fence.h"

static MemoryContext held_memory;
static mark_map_hash *held_marks;

void
lf_forget_admissions(void)
{
	if (held_marks == NULL)
		return;
	held_marks = NULL;
	MemoryContextReset(held_memory);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	lf_forget_admissions();
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		lf_forget_admissions();
}

static void
remember(const Mark *mark)
{
	if (held_memory == NULL)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
		held_memory =
			AllocSetContextCreate(TopMemoryContext, "lockfence marks", ALLOCSET_DEFAULT_SIZES);
	}
	if (held_marks != NULL && held_marks->members >= MARK_MAP_LIMIT)
		lf_forget_admissions();
	if (held_marks == NULL)
		held_marks = mark_map_create(held_memory, 4, NULL);
	mark_map_put(held_marks, mark);
}

void
lf_check_token(int64 token)
{
	if (token < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("fencing token must be positive"),
				errdetail("It is %lld.", (long long) token));
}

static void
guard_by_lock(const Fence *fence, const char *key, int64 token)
{
	const char *name = lf_lock_name(fence, key);

	if (!lf_guard(name, token))
		ereport(ERROR, errcode(ERRCODE_LF_STALE_TOKEN),
				errmsg("fencing token %lld gives no right to write table \"%s\"", (long long) token,
					   fence->table_name),
				errdetail("It is a shared grant of lock \"%s\".", name),
				errhint("Release it, and acquire the lock exclusively."));
}

static void
hold_table_mark(Fence *fence, Mark *mark, int64 token)
{
	lf_begin_mark_wait(fence, mark->id.key, token);
	while (!lf_hold_table_mark(mark, token))
		(void) lf_ensure_seeded(fence);
	lf_end_mark_wait();
}

static void
hold_key_mark(Fence *fence, Mark *mark, int64 token)
{
	lf_begin_mark_wait(fence, mark->id.key, token);
	if (!mark->written_by_me)
		lf_mark_read(mark);
	if (!mark->exists && !fence->is_seeded)
	{
		(void) lf_ensure_seeded(fence);
		fence->is_seeded = true;
	}
	lf_hold_key_mark(mark, token);
	lf_end_mark_wait();
}

void
lf_admit(Fence *fence, const char *key, int64 token)
{
	Mark mark = {.id = {.table = fence->table, .key = key}};
	const MarkMapEntry *held;

	/* First, so that a made-up token can make nobody wait. */
	if (fence->lock != NULL)
		guard_by_lock(fence, key, token);

	held = held_marks == NULL ? NULL : mark_map_lookup(held_marks, mark.id);
	if (held != NULL)
	{
		Assert(lf_is_holding(mark.id, held->mark.token));
		if (held->mark.token == token)
			return;
		mark = held->mark;
		mark.id.key = key;
	}

	/* A guarded transaction is evicted only for a token that the keeper has granted. */
	if (fence->lock == NULL)
		lf_publish_token(mark.id, token);
	if (key == NULL)
		hold_table_mark(fence, &mark, token);
	else
		hold_key_mark(fence, &mark, token);
	if (mark.token != token)
		lf_refuse_stale(fence, &mark, token);
	Assert(lf_is_holding(mark.id, token));
	remember(&mark);
}
