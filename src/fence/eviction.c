/*
 * eviction.c
 *		Ends transactions that keep a higher token waiting.
 *
 * The successor sleeps in an ordinary lock wait, so that it keeps its place in
 * the queue and obeys lock_timeout, cancel and the deadlock detector. Some of
 * those waits are the executor's own. So it is the keeper that looks at who is
 * in the way. README has the rules.
 *
 * No process holds two writers' locks at once.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"

#include "common/monotonic.h"
#include "fence/blockers.h"
#include "fence/eviction.h"
#include "fence/protocol.h"
#include "lock/for_fence.h"

/* Short enough to see a wait that a lock_timeout cuts off. */
#define BUSY_INTERVAL MILLISECONDS(10)
#define IDLE_INTERVAL MILLISECONDS(250)
#define BUSY_AFTER_LAST_WRITER MILLISECONDS(1000)

/* A large lock table is looked at less often: for one part in this many of the time. */
#define TIME_PER_LOOK 20

/* Lock calls wait while the keeper judges. After so long, the other writers have the next look. */
#define LONGEST_LOOK MILLISECONDS(10)

/* A pending write, and the wait that it was found in. */
typedef struct Successor
{
	Writer *writer;
	int pid;
	PendingWrite write;
	int64 seen_at;
	const LockData *locks; /* as of just after seen_at; NULL if it is not yet waiting */
} Successor;

static bool is_keeper;

static int64
token_for_key(const Writer *blocker, Oid table, uint64 mark)
{
	int64 token = lf_writer_token(blocker, mark);

	return token != 0 ? token : lf_writer_token(blocker, lf_any_key_hash(table));
}

static int64
token_for_row(const Writer *blocker, Oid table, const LOCKTAG *awaited)
{
	for (int i = 0; awaited != NULL && i < blocker->row_count; i++)
	{
		const LockedRow *row = &blocker->rows[i];
		LOCKTAG tag;

		SET_LOCKTAG_TUPLE(tag, MyDatabaseId, row->relation,
						  ItemPointerGetBlockNumber(&row->version),
						  ItemPointerGetOffsetNumber(&row->version));
		if (row->table == table && memcmp(&tag, awaited, sizeof(tag)) == 0)
			return token_for_key(blocker, table, row->mark);
	}
	return 0;
}

/* The blocker's token for what the successor waits for, or 0 if it has none. */
static int64
token_in_the_way(const Successor *successor, const Writer *blocker)
{
	const PendingWrite *write = &successor->write;
	const LockData *locks = successor->locks;

	if (write->scope == ROW_OF_ANY_KEY)
		return token_for_row(blocker, write->table, lf_awaited_row(locks, successor->pid));

	/* Whoever seeds a per-key fence holds up all keys, but is stale only on its own. */
	if (write->scope == WHOLE_TABLE || locks == NULL ||
		lf_is_table_gate(&lf_awaited_lock(locks, successor->pid)->locktag))
		return lf_writer_token(blocker, write->mark);
	return token_for_key(blocker, write->table, write->mark);
}

/* The blocker's token if that is the lower, or 0. The caller holds the blocker's lock. */
static int64
stale_token(const Successor *successor, const Writer *blocker)
{
	int64 token;

	/* Tokens that came later may be those of the process's next transaction. */
	if (blocker->database != MyDatabaseId || blocker->tokens_since >= successor->seen_at)
		return 0;
	token = token_in_the_way(successor, blocker);
	return token < successor->write.token ? token : 0;
}

/* One clock for all that a statement meets, so that many stale writers cost one delay. */
static int64
note_held_up(const Successor *successor)
{
	Writer *writer = successor->writer;
	int64 since;

	LWLockAcquire(&writer->lock, LW_EXCLUSIVE);
	if (writer->held_up_since < writer->statement_since)
		writer->held_up_since = successor->seen_at;
	since = writer->held_up_since;
	LWLockRelease(&writer->lock);
	return since;
}

static void
evict(Writer *victim, Eviction eviction)
{
	Assert(LWLockHeldByMeInMode(&victim->lock, LW_EXCLUSIVE));
	Assert(victim->token_count > 0 && eviction.own_token < eviction.by_token);
	victim->eviction = eviction;

	/* The whole group, as pg_terminate_backend does: the victim may be reading from a program. */
#ifdef HAVE_SETSID
	(void) kill(-victim->pid, SIGTERM);
#else
	(void) kill(victim->pid, SIGTERM);
#endif
}

/* Evicts the blocker if it is stale and its time is up. Returns whether it is stale. */
static bool
judge(const Successor *successor, Writer *blocker)
{
	const PendingWrite *write = &successor->write;
	Eviction eviction = {
		.by_pid = successor->pid, .by_token = write->token, .table = write->table_name};
	int64 since;

	LWLockAcquire(&blocker->lock, LW_SHARED);
	eviction.own_token = stale_token(successor, blocker);
	LWLockRelease(&blocker->lock);
	if (eviction.own_token == 0)
		return false;

	since = note_held_up(successor);
	eviction.breaks_deadlock = write->wins_deadlocks && successor->locks != NULL &&
							   lf_waits_for(successor->locks, blocker->pid, successor->pid);

	LWLockAcquire(&blocker->lock, LW_EXCLUSIVE);
	if (blocker->eviction.by_pid == 0 && stale_token(successor, blocker) != 0)
	{
		/* The blocker keeps the time, so that it runs on over a successor's retries. */
		since = Max(since, blocker->tokens_since);
		if (blocker->blocking_since == 0 || since < blocker->blocking_since)
			blocker->blocking_since = since;
		if (eviction.breaks_deadlock ||
			lf_monotonic_now() - blocker->blocking_since >= write->evict_after)
			evict(blocker, eviction);
	}
	LWLockRelease(&blocker->lock);
	return true;
}

bool
lf_evict_at_mark(const PendingWrite *write, int64 began)
{
	Successor successor = {
		.writer = lf_my_writer(), .pid = MyProcPid, .write = *write, .seen_at = began};
	bool found = false;

	Assert(write->is_at_mark);
	foreach_writer(other)
	{
		if (other != successor.writer)
			found |= judge(&successor, other);
	}
	return found;
}

/* Other waits, such as that to extend a relation, say nothing about tokens. */
static List *
blockers_of(const Successor *successor, const LockInstanceData *wait)
{
	const LOCKTAG *tag = &wait->locktag;

	if (tag->locktag_type == LOCKTAG_TRANSACTION || tag->locktag_type == LOCKTAG_TUPLE ||
		lf_is_fence_lock(tag))
		return lf_lock_holders(successor->locks, wait, 0);

	/* A stale writer may be holding up DDL, behind which the successor is queued. */
	if (tag->locktag_type == LOCKTAG_RELATION && successor->write.scope == WHOLE_TABLE &&
		tag->locktag_field2 == successor->write.table)
		return lf_lock_holders(successor->locks, wait, LOCKBIT_ON(RowExclusiveLock));
	return NIL;
}

static void
judge_blockers(const Successor *successor)
{
	const LockInstanceData *wait = lf_awaited_lock(successor->locks, successor->pid);
	List *pids = wait == NULL ? NIL : blockers_of(successor, wait);

	/* A row's heavyweight lock is only the head of the queue for it. */
	for (int i = list_length(pids) - 1; i >= 0 && wait->locktag.locktag_type == LOCKTAG_TUPLE; i--)
	{
		const LockInstanceData *next = lf_awaited_lock(successor->locks, list_nth_int(pids, i));

		if (next != NULL)
			pids = list_concat(pids, blockers_of(successor, next));
	}

	foreach_writer(other)
	{
		if (other != successor->writer && list_member_int(pids, other->pid))
			(void) judge(successor, other);
	}
}

/* Copies one of the writer's pending writes. False if it has ended, or has no rival. */
static bool
read_successor(Writer *writer, int position, Successor *successor)
{
	bool is_pending;

	LWLockAcquire(&writer->lock, LW_SHARED);
	successor->writer = writer;
	successor->pid = writer->pid;
	successor->write = writer->pending[position];
	is_pending = writer->database == MyDatabaseId && position < writer->pending_count &&
				 successor->write.token != 0;
	LWLockRelease(&writer->lock);
	return is_pending && lf_has_rival(writer, &successor->write);
}

static int
by_tag(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(LOCKTAG));
}

/* Each question walks the copy, so it keeps only the locks on rows and those that are awaited. */
static const LockData *
copy_contested_locks(void)
{
	LockData *copy = GetLockStatusData();
	LOCKTAG *awaited = palloc(copy->nelements * sizeof(LOCKTAG));
	int waits = 0;
	int kept = 0;

	for (int i = 0; i < copy->nelements; i++)
	{
		if (copy->locks[i].waitLockMode != NoLock)
			awaited[waits++] = copy->locks[i].locktag;
	}
	qsort(awaited, waits, sizeof(LOCKTAG), by_tag);
	for (int i = 0; i < copy->nelements; i++)
	{
		const LOCKTAG *tag = &copy->locks[i].locktag;

		if (tag->locktag_type == LOCKTAG_TUPLE ||
			bsearch(tag, awaited, waits, sizeof(LOCKTAG), by_tag) != NULL)
			copy->locks[kept++] = copy->locks[i];
	}
	copy->nelements = kept;
	return copy;
}

static int64
evict_stale_blockers(void)
{
	static int64 busy_until;
	static Writer *writer; /* where the last look was cut short, or NULL */
	Successor successor = {.seen_at = lf_monotonic_now()};
	int64 stop_at = successor.seen_at + LONGEST_LOOK;
	int64 now;

	if (!is_keeper)
		lf_announce_keeper();
	is_keeper = true;

	while ((writer = lf_next_writer(writer)) != NULL)
	{
		if (!writer->is_keeper)
			busy_until = successor.seen_at + BUSY_AFTER_LAST_WRITER;
		for (int j = 0; j < writer->pending_count && writer->proc->waitLock != NULL; j++)
		{
			if (successor.locks == NULL && read_successor(writer, j, &successor))
			{
				successor.locks = copy_contested_locks();
				stop_at = lf_monotonic_now() + LONGEST_LOOK;
			}

			/* Only a write that is pending before and after the copy is the one that it shows. */
			if (successor.locks != NULL && read_successor(writer, j, &successor) &&
				successor.write.since < successor.seen_at)
				judge_blockers(&successor);
		}
		if (lf_monotonic_now() >= stop_at)
			break;
	}

	now = lf_monotonic_now();
	return now < busy_until ? Max(BUSY_INTERVAL, TIME_PER_LOOK * (now - successor.seen_at))
							: IDLE_INTERVAL;
}

static bool
has_successors(void)
{
	Successor successor;

	/* One that never got to work, as for a dropped extension, must not start another. */
	if (!is_keeper)
		return false;
	foreach_writer(writer)
	{
		for (int j = 0; j < writer->pending_count; j++)
		{
			if (read_successor(writer, j, &successor))
				return true;
		}
	}
	return false;
}

void
lf_register_eviction(void)
{
	lf_set_keeper_task((LfKeeperTask){.run = evict_stale_blockers, .is_awaited = has_successors});
}
