/*
 * eviction.c
 *		Ends transactions that keep a higher token waiting.
 *
 * The successor sleeps in an ordinary lock wait, so that it keeps its place in
 * the queue and obeys lock_timeout, cancel and the deadlock detector. Some of
 * those waits are the executor's own. A timer therefore looks at who is in the
 * way.
 *
 * Everything from is_awaited_row down runs in a signal handler. It acts only when it
 * has interrupted the sleep of a lock wait, where this process holds no LWLock
 * and is changing nothing. It allocates nothing, reports nothing, and takes
 * LWLocks only if they are free; the next tick tries again.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timeout.h"

#include "common/compat.h"
#include "common/monotonic.h"
#include "common/settings.h"
#include "fence/claims.h"
#include "fence/eviction.h"
#include "fence/protocol.h"
#include "fence/tick.h"

#define MIN_TICK_MS 10
#define MAX_TICK_MS 100
#define TICKS_PER_DELAY 10
#define WAIT_CLASS_MASK 0xFF000000U

typedef enum Scope
{
	WHOLE_TABLE,
	ONE_KEY,
	ROW_OF_ANY_KEY
} Scope;

/* A token on whose behalf this process may be waiting. */
typedef struct Watch
{
	dlist_node node;
	Scope scope;
	Oid table;
	NameData table_name;
	uint64 subject;
	int64 token;
	int delay_ms;
	int64 blocked_since; /* by a superseded transaction; 0 if not */
	int64 last_blocked_tick;
	MemoryContextCallback on_statement_end;
} Watch;

static dlist_head watches = DLIST_STATIC_INIT(watches);
static Watch fence_wait;
static bool in_fence_wait;
static bool has_timer;
static volatile sig_atomic_t tick_ms;
static int64 ticks;

static void on_tick(void);

/* The timer is left to run out, which is cheaper than to stop it for every row. */
static void
stop_watch(void *arg)
{
	dlist_delete(&((Watch *) arg)->node);
}

void
lf_end_fence_wait(void)
{
	if (in_fence_wait)
		stop_watch(&fence_wait);
	in_fence_wait = false;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	lf_end_fence_wait();
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	lf_end_fence_wait();
}

static bool
start_watch(Watch *watch, Scope scope, const Fence *fence, const char *key, int64 token)
{
	int delay_ms = lf_evict_after();

	if (delay_ms < 0)
		return false;
	lf_attach_claims();
	if (!has_timer)
	{
		lf_init_tick(on_tick);
		has_timer = true;
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
	}

	*watch = (Watch){.scope = scope,
					 .table = fence->table,
					 .subject = lf_mark_hash((MarkId){.table = fence->table, .key = key}),
					 .token = token,
					 .delay_ms = delay_ms};
	namestrcpy(&watch->table_name, fence->table_name);
	tick_ms = Min(Max(delay_ms / TICKS_PER_DELAY, MIN_TICK_MS), MAX_TICK_MS);
	dlist_push_head(&watches, &watch->node);
	lf_request_tick(tick_ms);
	return true;
}

void
lf_begin_fence_wait(const Fence *fence, const char *key, int64 token)
{
	in_fence_wait =
		start_watch(&fence_wait, key == NULL ? WHOLE_TABLE : ONE_KEY, fence, key, token);
}

void
lf_watch_statement(const Fence *fence, int64 token, MemoryContext lifetime)
{
	Watch *watch = MemoryContextAlloc(lifetime, sizeof(Watch));
	Scope scope = fence->key_column == NULL ? WHOLE_TABLE : ROW_OF_ANY_KEY;

	if (!start_watch(watch, scope, fence, NULL, token))
		return;
	watch->on_statement_end = (MemoryContextCallback){.func = stop_watch, .arg = watch};
	MemoryContextRegisterResetCallback(lifetime, &watch->on_statement_end);
}

/* Whoever waits for a row holds the heavyweight lock on it, or is queued for that. */
static bool
is_awaited_row(const RowClaim *row, const LOCKTAG *awaited)
{
	LOCKTAG tag;

	SET_LOCKTAG_TUPLE(tag, MyDatabaseId, row->relation, ItemPointerGetBlockNumber(&row->version),
					  ItemPointerGetOffsetNumber(&row->version));
	return memcmp(&tag, awaited, sizeof(tag)) == 0 || compat_lock_held_by_me(&tag, ExclusiveLock) ||
		   compat_lock_held_by_me(&tag, AccessExclusiveLock);
}

static int64
token_for_key(const Claims *claims, Oid table, uint64 subject)
{
	int64 token = lf_claimed_token(claims, subject);

	return token != 0 ? token : lf_claimed_token(claims, lf_any_key_subject(table));
}

/* The blocker's token for what we are waiting for, or 0 if it has none. */
static int64
token_of_blocker(const Watch *watch, const Claims *claims, const LOCKTAG *awaited)
{
	if (claims->database != MyDatabaseId)
		return 0;

	/* Whoever seeds a per-key fence holds up all keys, but is stale only on its own. */
	if (watch->scope == WHOLE_TABLE || (watch->scope == ONE_KEY && lf_is_table_gate(awaited)))
		return lf_claimed_token(claims, watch->subject);
	if (watch->scope == ONE_KEY)
		return token_for_key(claims, watch->table, watch->subject);

	for (int i = 0; i < claims->row_count; i++)
	{
		if (claims->rows[i].table == watch->table && is_awaited_row(&claims->rows[i], awaited))
			return token_for_key(claims, watch->table, claims->rows[i].subject);
	}
	return 0;
}

/* Gives the eviction time to break a deadlock, which the detector would end at our cost. */
static void
postpone_deadlock_check(const Watch *watch)
{
	if (watch->delay_ms <= DeadlockTimeout && get_timeout_active(DEADLOCK_TIMEOUT))
		enable_timeout_after(DEADLOCK_TIMEOUT, DeadlockTimeout + MAX_TICK_MS);
}

static void
evict_when_due(Watch *watch, const PGPROC *blocker, Claims *claims, int64 its_token)
{
	int64 now = lf_monotonic_now();

	/* One tick may have found an LWLock busy, or fallen between two waits. */
	if (watch->blocked_since == 0 || ticks - watch->last_blocked_tick > 2)
		watch->blocked_since = now;
	watch->last_blocked_tick = ticks;
	postpone_deadlock_check(watch);
	if (claims->eviction.by_pid != 0 ||
		now - Max(watch->blocked_since, claims->since) < MILLISECONDS(watch->delay_ms))
		return;

	claims->eviction = (Eviction){.by_pid = MyProcPid,
								  .by_token = watch->token,
								  .own_token = its_token,
								  .table = watch->table_name};
	(void) kill(blocker->pid, SIGTERM);
}

static void
judge_blocker(Watch *watch, const PGPROC *blocker, const LOCKTAG *awaited)
{
	Claims *claims = lf_claims_of(blocker);
	int64 its_token;

	if (claims == NULL || !LWLockConditionalAcquire(&claims->lock, LW_EXCLUSIVE))
		return;
	its_token = token_of_blocker(watch, claims, awaited);
	if (its_token != 0 && its_token < watch->token)
		evict_when_due(watch, blocker, claims, its_token);
	LWLockRelease(&claims->lock);
}

/* Other waits, such as that to extend a relation, say nothing about tokens. */
static bool
is_of_interest(const Watch *watch, const LOCKTAG *tag)
{
	if (tag->locktag_type == LOCKTAG_RELATION)
		return watch->scope == WHOLE_TABLE && tag->locktag_field2 == watch->table;
	return tag->locktag_type == LOCKTAG_TRANSACTION || tag->locktag_type == LOCKTAG_TUPLE ||
		   lf_is_fence_lock(tag);
}

/*
 * Judges those who hold the lock that "waiter" sleeps on. If that lock is only
 * the head of the queue for a row, returns its holder.
 */
static const PGPROC *
judge_holders(Watch *watch, const PGPROC *waiter, const LOCKTAG *awaited)
{
	LOCK *lock = waiter->waitLock;
	const PGPROC *ahead = NULL;
	LOCKTAG tag;
	LWLock *partition;

	if (lock == NULL)
		return NULL;
	tag = lock->tag;
	partition = LockHashPartitionLock(LockTagHashCode(&tag));
	if (!is_of_interest(watch, &tag) || !LWLockConditionalAcquire(partition, LW_SHARED))
		return NULL;

	if (waiter->waitLock == lock && memcmp(&tag, &lock->tag, sizeof(tag)) == 0)
	{
		LOCKMASK conflicts = GetLocksMethodTable(lock)->conflictTab[waiter->waitLockMode];

		/* A stale writer may be holding up DDL, behind which we are queued. */
		if (tag.locktag_type == LOCKTAG_RELATION)
			conflicts |= LOCKBIT_ON(RowExclusiveLock);

		for (PROCLOCK *holder = compat_next_proclock(lock, NULL); holder != NULL;
			 holder = compat_next_proclock(lock, holder))
		{
			if (holder->tag.myProc == MyProc || (holder->holdMask & conflicts) == 0)
				continue;
			judge_blocker(watch, holder->tag.myProc, awaited);
			ahead = holder->tag.myProc;
		}
	}
	LWLockRelease(partition);
	return tag.locktag_type == LOCKTAG_TUPLE ? ahead : NULL;
}

static void
on_tick(void)
{
	const LOCK *lock;
	LOCKTAG awaited;
	dlist_iter iter;

	/* The last tick may come while the process exits. */
	if (dlist_is_empty(&watches) || MyProc == NULL)
		return;
	ticks++;
	lf_request_tick(tick_ms);
	lock = MyProc->waitLock;
	if (lock == NULL || (MyProc->wait_event_info & WAIT_CLASS_MASK) != PG_WAIT_LOCK)
		return;

	awaited = lock->tag;
	dlist_foreach(iter, &watches)
	{
		Watch *watch = dlist_container(Watch, node, iter.cur);
		const PGPROC *ahead = judge_holders(watch, MyProc, &awaited);

		if (ahead != NULL)
			(void) judge_holders(watch, ahead, &awaited);
	}
}
