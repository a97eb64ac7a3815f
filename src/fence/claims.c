/*
 * claims.c
 *		What each open transaction has brought to which fence, for all to see.
 *
 * Claims are the evidence on which a transaction is evicted; guarantee 7 does
 * not rest on them. Room is limited, so a claim may be missing or too high,
 * which spares its transaction. It is never too low.
 *
 * They form a stack, so that a rollback to a savepoint uncovers the earlier
 * ones. They are withdrawn before commit under the lock that an evictor needs,
 * so an eviction either stops this transaction or does not happen.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "common/compat.h"
#include "common/monotonic.h"
#include "common/stats.h"
#include "fence/claims.h"

/* The rest is kept for whole tables, whose claims also cover the keys that found no room. */
#define ROOM_FOR_KEYS (MAX_MARK_CLAIMS - 32)

/* One for the server, whatever the database. */
typedef struct Registry
{
	LfInstall no_install;
	Claims backends[FLEXIBLE_ARRAY_MEMBER];
} Registry;

static Registry *registry;
static Claims *mine;
static bool has_claims;
static LfInstall install;

Claims *
lf_claims_of(const PGPROC *proc)
{
	ptrdiff_t number = proc - ProcGlobal->allProcs;

	return number < MaxBackends ? &registry->backends[number] : NULL;
}

static int
find_claim(const Claims *claims, uint64 subject)
{
	int i = claims->mark_count - 1;

	while (i >= 0 && claims->marks[i].subject != subject)
		i--;
	return i;
}

int64
lf_claimed_token(const Claims *claims, uint64 subject)
{
	int i = find_claim(claims, subject);

	return i < 0 ? 0 : claims->marks[i].token;
}

static void
withdraw_all(int level_if_evicted)
{
	Eviction eviction;

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	eviction = mine->eviction;
	mine->eviction.by_pid = 0;
	mine->mark_count = 0;
	mine->row_count = 0;
	LWLockRelease(&mine->lock);
	has_claims = false;
	if (eviction.by_pid == 0)
		return;

	lf_stats_add(install, LF_STAT_EVICTIONS, 1);
	ereport(level_if_evicted, errcode(ERRCODE_ADMIN_SHUTDOWN),
			errmsg("evicting transaction with stale fencing token %lld for table \"%s\"",
				   (long long) eviction.own_token, NameStr(eviction.table)),
			errdetail("Process %d waited for it with token %lld for longer than "
					  "lockfence.evict_after.",
					  eviction.by_pid, (long long) eviction.by_token));
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	bool can_fail = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE;

	if (has_claims)
		withdraw_all(can_fail ? FATAL : LOG);
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB || !has_claims)
		return;

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	while (mine->mark_count > 0 && mine->marks[mine->mark_count - 1].made_in >= id)
		mine->mark_count--;
	while (mine->row_count > 0 && mine->rows[mine->row_count - 1].made_in >= id)
		mine->row_count--;
	LWLockRelease(&mine->lock);
}

static void
initialize_registry(void *state)
{
	for (int i = 0; i < MaxBackends; i++)
		lf_shared_init_lock(&((Registry *) state)->backends[i].lock);
}

void
lf_attach_claims(void)
{
	if (mine != NULL)
		return;

	registry = lf_shared_state(LF_TABLE_FENCE, (LfInstall){0},
							   offsetof(Registry, backends) + sizeof(Claims) * (size_t) MaxBackends,
							   initialize_registry);
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
	mine = lf_claims_of(MyProc);
}

static void
begin_change(void)
{
	lf_attach_claims();
	if (!has_claims)
		install = lf_current_install();

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	if (!has_claims)
	{
		mine->database = MyDatabaseId;
		mine->since = lf_monotonic_now();
		has_claims = true;
	}
}

static void
raise_claim(uint64 subject, int64 token, int room)
{
	SubTransactionId current = GetCurrentSubTransactionId();
	int i = find_claim(mine, subject);
	bool is_full = mine->mark_count >= room;

	if (i >= 0 && mine->marks[i].token >= token)
		return;
	if (i >= 0 && (is_full || mine->marks[i].made_in >= current))
		mine->marks[i].token = token;
	else if (!is_full)
		mine->marks[mine->mark_count++] =
			(MarkClaim){.subject = subject, .token = token, .made_in = current};
}

void
lf_claim_mark(MarkId id, int64 token)
{
	begin_change();
	if (id.key == NULL)
		raise_claim(lf_mark_hash(id), token, MAX_MARK_CLAIMS);
	else
	{
		raise_claim(lf_any_key_subject(id.table), token, MAX_MARK_CLAIMS);
		raise_claim(lf_mark_hash(id), token, ROOM_FOR_KEYS);
	}
	LWLockRelease(&mine->lock);
}

void
lf_claim_row(MarkId id, Oid relation, ItemPointerData version)
{
	begin_change();
	if (mine->row_count < MAX_ROW_CLAIMS)
		mine->rows[mine->row_count++] = (RowClaim){.table = id.table,
												   .relation = relation,
												   .version = version,
												   .subject = lf_mark_hash(id),
												   .made_in = GetCurrentSubTransactionId()};
	LWLockRelease(&mine->lock);
}

bool
lf_is_claimed(MarkId id, int64 token)
{
	uint64 subject = lf_mark_hash(id);
	bool found = false;

	lf_attach_claims();
	for (int i = 0; i < MaxBackends && !found; i++)
	{
		Claims *claims = &registry->backends[i];

		LWLockAcquire(&claims->lock, LW_SHARED);
		found = claims->database == MyDatabaseId && lf_claimed_token(claims, subject) >= token;
		LWLockRelease(&claims->lock);
	}
	return found;
}
