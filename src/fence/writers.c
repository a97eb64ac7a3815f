/*
 * writers.c
 *		The tokens of each open transaction, for all to see.
 *
 * They are the evidence on which a transaction is evicted; guarantee 7 does not
 * rest on them. Room is limited, so a token may be missing or too high, which
 * spares its transaction. It is never too low.
 *
 * They form a stack, so that a rollback to a savepoint uncovers the earlier
 * ones. They are withdrawn before commit under the lock that an evictor needs,
 * so an eviction either stops this transaction or does not happen.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"

#include "common/monotonic.h"
#include "common/stats.h"
#include "fence/writers.h"

/* The rest is kept for whole tables, whose entries also cover the keys that found no room. */
#define ROOM_FOR_KEYS (MAX_MARK_TOKENS - 32)

/* One for the server, whatever the database. */
typedef struct WriterRegistry
{
	LfInstall no_install;
	pg_atomic_uint64 no_keeper_until;
	Writer slots[FLEXIBLE_ARRAY_MEMBER]; /* MaxBackends of them, in the order of the PGPROCs */

	/* Then, packed so that a search is quick: each slot's database while it is in use. */
} WriterRegistry;

static WriterRegistry *registry;
static volatile Oid *used_in;
static Writer *mine;
static bool has_published;
static LfInstall install;

static int
find_token(const Writer *writer, uint64 mark)
{
	int i = writer->token_count - 1;

	while (i >= 0 && writer->tokens[i].mark != mark)
		i--;
	return i;
}

int64
lf_writer_token(const Writer *writer, uint64 mark)
{
	int i = find_token(writer, mark);

	Assert(LWLockHeldByMe((LWLock *) &writer->lock));
	return i < 0 ? 0 : writer->tokens[i].token;
}

static void
withdraw_all(int level_if_evicted)
{
	Eviction eviction;

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	eviction = mine->eviction;
	mine->eviction.by_pid = 0;
	mine->token_count = mine->row_count = mine->pending_count = 0;
	used_in[mine - registry->slots] = InvalidOid;
	LWLockRelease(&mine->lock);
	has_published = false;
	if (eviction.by_pid == 0)
		return;

	lf_stats_add(install, LF_STAT_EVICTIONS, 1);
	ereport(level_if_evicted, errcode(ERRCODE_ADMIN_SHUTDOWN),
			errmsg("evicting transaction with stale fencing token %lld for table \"%s\"",
				   (long long) eviction.own_token, NameStr(eviction.table)),
			eviction.breaks_deadlock
				? errdetail("Process %d waited for it with token %lld, in a deadlock.",
							eviction.by_pid, (long long) eviction.by_token)
				: errdetail("Process %d waited for it with token %lld for longer than "
							"lockfence.evict_after.",
							eviction.by_pid, (long long) eviction.by_token));
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	bool can_fail = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE;

	if (has_published)
		withdraw_all(can_fail ? FATAL : LOG);
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB || !has_published)
		return;

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	while (mine->token_count > 0 && mine->tokens[mine->token_count - 1].made_in >= id)
		mine->token_count--;
	while (mine->row_count > 0 && mine->rows[mine->row_count - 1].made_in >= id)
		mine->row_count--;
	while (mine->pending_count > 0 && mine->pending[mine->pending_count - 1].made_in >= id)
		mine->pending_count--;
	LWLockRelease(&mine->lock);
}

static void
initialize_registry(void *state)
{
	WriterRegistry *fresh = state;

	pg_atomic_init_u64(&fresh->no_keeper_until, 0);
	for (int i = 0; i < MaxBackends; i++)
		lf_shared_init_lock(&fresh->slots[i].lock);
}

static void
attach(void)
{
	size_t size = offsetof(WriterRegistry, slots) + (sizeof(Writer) + sizeof(Oid)) * MaxBackends;

	if (registry != NULL)
		return;
	registry = lf_shared_state(LF_TABLE_FENCE, (LfInstall){0}, size, initialize_registry);
	used_in = (Oid *) &registry->slots[MaxBackends];
}

pg_atomic_uint64 *
lf_no_keeper_until(void)
{
	attach();
	return &registry->no_keeper_until;
}

Writer *
lf_next_writer(const Writer *previous)
{
	attach();
	for (ptrdiff_t i = previous == NULL ? 0 : previous - registry->slots + 1; i < MaxBackends; i++)
	{
		if (used_in[i] == MyDatabaseId)
			return &registry->slots[i];
	}
	return NULL;
}

Writer *
lf_my_writer(void)
{
	if (mine != NULL)
		return mine;

	Assert(MyProc - ProcGlobal->allProcs < MaxBackends);
	attach();
	mine = &registry->slots[MyProc - ProcGlobal->allProcs];
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	mine->database = MyDatabaseId;
	mine->pid = MyProcPid;
	mine->proc = MyProc;
	LWLockRelease(&mine->lock);
	return mine;
}

static void
set_keeper(int code, Datum is_running)
{
	mine->is_keeper = DatumGetBool(is_running);
	used_in[mine - registry->slots] = mine->is_keeper ? MyDatabaseId : InvalidOid;
	pg_memory_barrier();
}

void
lf_announce_keeper(void)
{
	(void) lf_my_writer();

	/* This runs before the keeper's own callback, which asks whether it is awaited. */
	before_shmem_exit(set_keeper, BoolGetDatum(false));
	set_keeper(0, BoolGetDatum(true));
}

bool
lf_has_keeper(void)
{
	static const volatile Writer *last_found;

	if (last_found != NULL && last_found->is_keeper && last_found->database == MyDatabaseId)
		return true;
	foreach_writer(writer)
	{
		if (writer->is_keeper)
		{
			last_found = writer;
			return true;
		}
	}
	return false;
}

static void
begin_publishing(void)
{
	if (!has_published)
		install = lf_current_install();
	LWLockAcquire(&lf_my_writer()->lock, LW_EXCLUSIVE);
	if (!has_published)
		used_in[mine - registry->slots] = MyDatabaseId;
	has_published = true;
}

static void
raise_token(Oid table, uint64 mark, int64 token, int room)
{
	SubTransactionId current = GetCurrentSubTransactionId();
	int i = find_token(mine, mark);
	bool is_full = mine->token_count >= room;

	if (i >= 0 && mine->tokens[i].token >= token)
		return;
	if (i >= 0 && (is_full || mine->tokens[i].made_in >= current))
		mine->tokens[i].token = token;
	else if (!is_full)
		mine->tokens[mine->token_count++] =
			(MarkToken){.mark = mark, .token = token, .table = table, .made_in = current};
}

void
lf_publish_token(MarkId id, int64 token)
{
	begin_publishing();
	if (mine->token_count == 0)
	{
		mine->tokens_since = lf_monotonic_now();
		mine->blocking_since = 0;
	}
	if (id.key == NULL)
		raise_token(id.table, lf_mark_hash(id), token, MAX_MARK_TOKENS);
	else
	{
		raise_token(id.table, lf_any_key_hash(id.table), token, MAX_MARK_TOKENS);
		raise_token(id.table, lf_mark_hash(id), token, ROOM_FOR_KEYS);
	}
	LWLockRelease(&mine->lock);
}

void
lf_publish_row(MarkId id, Oid relation, ItemPointerData version)
{
	begin_publishing();
	if (mine->row_count < MAX_LOCKED_ROWS)
		mine->rows[mine->row_count++] = (LockedRow){.table = id.table,
													.relation = relation,
													.version = version,
													.mark = lf_mark_hash(id),
													.made_in = GetCurrentSubTransactionId()};
	LWLockRelease(&mine->lock);
}

uint64
lf_publish_pending(const PendingWrite *write)
{
	static uint64 last_id;
	static TimestampTz last_statement;
	int64 now = lf_monotonic_now();
	PendingWrite *published;

	begin_publishing();
	if (last_statement != GetCurrentStatementStartTimestamp())
		mine->statement_since = now;
	last_statement = GetCurrentStatementStartTimestamp();

	/* When statements nest this deep, the innermost is the one that waits. */
	published = &mine->pending[Min(mine->pending_count, MAX_PENDING_WRITES - 1)];
	*published = *write;
	published->id = ++last_id;
	published->since = now;
	published->made_in = GetCurrentSubTransactionId();
	mine->pending_count = (int) (published - mine->pending) + 1;
	LWLockRelease(&mine->lock);
	return last_id;
}

void
lf_withdraw_pending(uint64 id)
{
	if (!has_published)
		return;

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	for (int i = 0; i < mine->pending_count; i++)
	{
		if (mine->pending[i].id == id)
			mine->pending[i].token = 0;
	}
	while (mine->pending_count > 0 && mine->pending[mine->pending_count - 1].token == 0)
		mine->pending_count--;
	LWLockRelease(&mine->lock);
}

bool
lf_is_token_in_use(MarkId id, int64 token)
{
	uint64 mark = lf_mark_hash(id);

	foreach_writer(writer)
	{
		bool found;

		LWLockAcquire(&writer->lock, LW_SHARED);
		found = writer->database == MyDatabaseId && lf_writer_token(writer, mark) >= token;
		LWLockRelease(&writer->lock);
		if (found)
			return true;
	}
	return false;
}

bool
lf_would_overtake(const PendingWrite *write)
{
	bool found = false;

	/* raise_fence waits for the table before it knows its mark. */
	if (find_token(mine, write->mark) < 0)
		return false;
	foreach_writer(other)
	{
		LWLockAcquire(&other->lock, LW_SHARED);
		for (int i = 0; i < other->pending_count && other->database == MyDatabaseId; i++)
		{
			const PendingWrite *ahead = &other->pending[i];

			found |= ahead->is_at_mark && ahead->mark == write->mark &&
					 ahead->token > write->token && ahead->since <= mine->tokens_since &&
					 other->proc->waitLock == NULL;
		}
		LWLockRelease(&other->lock);
	}
	return found;
}

/* Takes no lock. Entries never move, and one that is changing belongs to a process yet to ask. */
static bool
is_rival(const volatile Writer *other, const PendingWrite *write)
{
	for (int i = 0; i < other->token_count; i++)
	{
		if (other->tokens[i].table == write->table && other->tokens[i].token != write->token)
			return true;
	}
	for (int i = 0; i < other->pending_count; i++)
	{
		int64 token = other->pending[i].token;

		if (other->pending[i].table == write->table && token != 0 && token != write->token)
			return true;
	}
	return false;
}

bool
lf_has_rival(const Writer *writer, const PendingWrite *write)
{
	foreach_writer(other)
	{
		if (other != writer && is_rival(other, write))
			return true;
	}
	return false;
}
