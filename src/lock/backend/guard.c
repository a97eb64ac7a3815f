/*
 * guard.c
 *		A transaction's guards.
 *
 * The check that counts is made in the pre-commit callback. That runs after
 * deferred triggers, and nothing that a user does can move it earlier. Guards
 * never wait for the keeper: they read the lock table themselves.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "common/errors.h"
#include "common/stats.h"
#include "lock/backend/call.h"
#include "lock/backend/guard.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/guard_registry.h"
#include "lock/model/store.h"

typedef struct Guard
{
	int64 token; /* no two grants share one */
	SharedGuard *shared;
	Mailbox *mailbox;
	SubTransactionId subtransaction;
	slist_node link;

	/* The grant is known to be live until then, unless the keeper commits. */
	TimestampTz live_until;
	uint64 generation;
} Guard;

static HTAB *guards_by_token;
static slist_head guards = SLIST_STATIC_INIT(guards); /* newest first */

bool
lf_transaction_is_guarded(void)
{
	return !slist_is_empty(&guards);
}

static void
raise_stale(const char *name, int64 token)
{
	lf_count(LF_STAT_STALE_WRITES);
	ereport(ERROR, errcode(ERRCODE_LF_STALE_TOKEN),
			errmsg("stale fencing token %lld for lock \"%s\"", (long long) token, name),
			errdetail("The token is not the lock's live grant."),
			errhint("The lease has ended, or the lock has passed to another holder. Stop, and "
					"acquire it again."));
}

static void
check_in_table(Guard *guard)
{
	const char *name = guard_lock_name(guard->shared);
	uint64 generation = pg_atomic_read_u64(&guard->mailbox->generation);
	Lease lease;

	if (!store_peek(guard->mailbox, name, &lease) ||
		!lease_is_grant(&lease, guard->token, lf_clock_now()))
		raise_stale(name, guard->token);
	guard->live_until = lease.expires_at;
	guard->generation = generation;
}

static void
check_for_commit(void)
{
	slist_iter iter;

	slist_foreach(iter, &guards)
	{
		Guard *guard = slist_container(Guard, link, iter.cur);

		if (!guard_begin_commit(guard->shared))
			raise_stale(guard_lock_name(guard->shared), guard->token);
		check_in_table(guard);
	}
}

static void
drop_guards_since(SubTransactionId subtransaction)
{
	while (lf_transaction_is_guarded())
	{
		Guard *guard = slist_head_element(Guard, link, &guards);

		if (guard->subtransaction < subtransaction)
			break;
		slist_pop_head_node(&guards);
		if (guard->shared != NULL)
			guard_unregister(guard->shared);
		(void) hash_search(guards_by_token, &guard->token, HASH_REMOVE, NULL);
	}
}

void
lf_drop_guards(void)
{
	drop_guards_since(InvalidSubTransactionId);
	guards_by_token = NULL; /* it goes with the transaction's memory */
}

static void
at_transaction_event(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_COMMIT)
		check_for_commit();
	else if (event == XACT_EVENT_PRE_PREPARE && lf_transaction_is_guarded())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that is guarded by a lock"),
				errdetail("The lease could end between PREPARE and COMMIT PREPARED."));
	else if (event != XACT_EVENT_PRE_PREPARE && event != XACT_EVENT_PARALLEL_PRE_COMMIT)
		lf_drop_guards();
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId subtransaction,
						SubTransactionId parent, void *argument)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		drop_guards_since(subtransaction);
}

static void
start_guarding(void)
{
	static bool registered;
	HASHCTL options = {
		.keysize = sizeof(int64), .entrysize = sizeof(Guard), .hcxt = TopTransactionContext};

	if (!registered)
	{
		RegisterXactCallback(at_transaction_event, NULL);
		RegisterSubXactCallback(at_subtransaction_event, NULL);
		registered = true;
	}
	guards_by_token =
		hash_create("lockfence guards", 8, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static Guard *
add_guard(const char *name, int64 token)
{
	Mailbox *mailbox = call_mailbox();
	Guard *guard = hash_search(guards_by_token, &token, HASH_ENTER, NULL);

	*guard = (Guard){.token = token,
					 .mailbox = mailbox,
					 .subtransaction = GetCurrentSubTransactionId(),
					 .live_until = LEASE_ENDED};
	slist_push_head(&guards, &guard->link);

	/* Before the table is read, so that a grant which the read misses finds us here. */
	guard->shared = guard_register(mailbox->install, name, token);
	return guard;
}

int64
lf_guarded_token(const char *name)
{
	slist_iter iter;

	slist_foreach(iter, &guards)
	{
		const Guard *guard = slist_container(Guard, link, iter.cur);

		if (strcmp(guard_lock_name(guard->shared), name) == 0)
			return guard->token;
	}
	return 0;
}

bool
lf_guard(const char *name, int64 token)
{
	Guard *guard;

	if (guards_by_token == NULL)
		start_guarding();
	guard = hash_search(guards_by_token, &token, HASH_FIND, NULL);
	if (guard == NULL)
		guard = add_guard(name, token);
	else if (strcmp(guard_lock_name(guard->shared), name) != 0)
		raise_stale(name, token);

	if (lf_clock_now() >= guard->live_until ||
		guard->generation != pg_atomic_read_u64(&guard->mailbox->generation))
		check_in_table(guard);
	return true;
}
