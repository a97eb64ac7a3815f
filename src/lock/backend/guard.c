/*
 * guard.c
 *		A transaction's guards.
 *
 * The check that counts is made in the pre-commit callback. That runs after
 * deferred triggers, and nothing that a user does can move it earlier. It runs
 * before postgres_fdw commits on other servers. Guards never wait for the keeper:
 * they read the lock table themselves.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/errors.h"
#include "common/name_map.h"
#include "common/stats.h"
#include "lock/backend/caller.h"
#include "lock/backend/first_at_commit.h"
#include "lock/backend/guard.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/guard_registry.h"
#include "lock/model/history.h"

/* The keeper walks a lock's guards when it grants that lock. */
#define MAX_GUARDS_ON_LOCK 1000

typedef struct Guard
{
	SharedGuard *shared;
	Mailbox *mailbox;
	SubTransactionId subtransaction;
	slist_node link;
	struct Guard *earlier; /* on the same lock */
	bool may_commit;	   /* it has passed the check that counts, which is made only once */

	/* The grant is known to be live until then, unless the keeper commits. */
	TimestampTz live_until;
	uint64 generation;
	Lease lease;

	int64 token;
	char name[FLEXIBLE_ARRAY_MEMBER];
} Guard;

static NameMap *newest_by_name;
static slist_head guards = SLIST_STATIC_INIT(guards); /* newest first */

static bool
is_guarded(void)
{
	return !slist_is_empty(&guards);
}

/* A write to a foreign table takes no transaction id, but it does use up a command id. */
bool
transaction_has_work(void)
{
	CommandCounterIncrement(); /* so that the running statement counts too */
	return TransactionIdIsValid(GetTopTransactionIdIfAny()) ||
		   GetCurrentCommandId(false) != FirstCommandId || is_guarded();
}

bool
transaction_is_over(ResourceReleasePhase phase)
{
	return phase == RESOURCE_RELEASE_AFTER_LOCKS &&
		   CurrentResourceOwner == TopTransactionResourceOwner;
}

static const char *
describe(const Ending *ending)
{
	switch (ending->reason)
	{
		case END_EXPIRED:
			return "expired";
		case END_FORCED:
			return ending->by == NULL ? "was forced to end"
									  : psprintf("was forced to end by role \"%s\"", ending->by);
		case END_DISCONNECTED:
			return "ended when its session disconnected";
		case END_WITHDRAWN:
			return "was withdrawn";
		case END_RELEASED:
			break;
	}
	return "was released";
}

/* A lease that has only just run out is still in the lock table. */
static bool
find_ending(const Guard *guard, Ending *ending, bool *in_doubt)
{
	Mailbox *mailbox = guard->mailbox;
	Moment at = mailbox_moment(mailbox);
	Lease lease;

	if (!store_peek(mailbox->install.leases, mailbox->epoch, guard->name, guard->token, &lease) ||
		lease.released || lease.expires_at == LEASE_ENDED || !lease_is_over(&lease, at))
		return history_find(guard->name, guard->token, ending);
	*in_doubt = at.now < lease.expires_at + lease.terms.grace;
	*ending = (Ending){
		.reason = END_EXPIRED, .at = lease_end(&lease, at), .renewed_at = lease_renewed_at(&lease)};
	return true;
}

static void
raise_stale(const Guard *guard)
{
	const char *story = "";
	bool in_doubt = false;
	Ending ending;

	lf_count(LF_STAT_STALE_WRITES);
	if (find_ending(guard, &ending, &in_doubt))
	{
		const char *ended_at = pstrdup(timestamptz_to_str(ending.at));

		story = psprintf(" Its grant %s at %s, and was last renewed at %s.", describe(&ending),
						 ended_at, timestamptz_to_str(ending.renewed_at));
	}
	ereport(
		ERROR, errcode(ERRCODE_LF_STALE_TOKEN),
		errmsg("stale fencing token %lld for lock \"%s\"", (long long) guard->token, guard->name),
		errdetail("The token is not the lock's live grant.%s", story),
		in_doubt
			? errhint("Grace may still save the grant. Stop, and renew it to find out.")
			: errhint("The lease has ended, or the lock has passed to another holder. Stop, and "
					  "acquire it again."));
}

static void
check_in_table(Guard *guard)
{
	Mailbox *mailbox = guard->mailbox;
	uint64 generation = pg_atomic_read_u64(&mailbox->generation);
	bool found = store_peek(mailbox->install.leases, mailbox->epoch, guard->name, guard->token,
							&guard->lease);
	Moment at = mailbox_moment(mailbox);

	if (!found || !lease_is_live(&guard->lease, at))
		raise_stale(guard);
	guard->live_until = lease_end(&guard->lease, at);
	guard->generation = generation;
}

static void
check_for_commit(void)
{
	slist_iter iter;

	slist_foreach(iter, &guards)
	{
		Guard *guard = slist_container(Guard, link, iter.cur);

		if (guard->may_commit)
			continue;
		if (!guard_begin_commit(guard->shared))
			raise_stale(guard);
		check_in_table(guard);
		guard->may_commit = true;
	}
}

static void
drop_guards_since(SubTransactionId subtransaction)
{
	while (is_guarded())
	{
		Guard *guard = slist_head_element(Guard, link, &guards);

		if (guard->subtransaction < subtransaction)
			break;
		slist_pop_head_node(&guards);
		if (guard->shared != NULL)
			guard_unregister(guard->shared);
		if (guard->earlier != NULL)
			name_map_put(newest_by_name, guard->earlier->name, guard->earlier);
		else
			name_map_remove(newest_by_name, guard->name);
		pfree(guard);
	}
}

void
lf_drop_guards(void)
{
	drop_guards_since(InvalidSubTransactionId);
	first_at_commit(NULL);
	newest_by_name = NULL; /* it goes with the transaction's memory */
}

static void
at_transaction_event(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_COMMIT)
		check_for_commit();
	else if (event == XACT_EVENT_PRE_PREPARE && is_guarded())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that is guarded by a lock"),
				errdetail("The lease could end between PREPARE and COMMIT PREPARED."));
	else if (event == XACT_EVENT_ABORT)
		lf_drop_guards();
}

static void
at_resource_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *argument)
{
	if (transaction_is_over(phase))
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

	if (!registered)
	{
		RegisterXactCallback(at_transaction_event, NULL);
		RegisterSubXactCallback(at_subtransaction_event, NULL);
		RegisterResourceReleaseCallback(at_resource_release, NULL);
		registered = true;
	}
	first_at_commit(check_for_commit);
	newest_by_name = name_map_create(TopTransactionContext, 8);
}

static Guard *
newest_guard(const char *name)
{
	return newest_by_name != NULL ? name_map_get(newest_by_name, name) : NULL;
}

static Guard *
add_guard(const char *name, int64 token)
{
	Mailbox *mailbox = call_mailbox();
	size_t name_size = strlen(name) + 1;
	Guard *guard = MemoryContextAllocZero(TopTransactionContext, offsetof(Guard, name) + name_size);

	guard->mailbox = mailbox;
	guard->subtransaction = GetCurrentSubTransactionId();
	guard->earlier = newest_guard(name);
	guard->token = token;
	memcpy(guard->name, name, name_size);

	if (newest_by_name == NULL)
		start_guarding();
	name_map_put(newest_by_name, guard->name, guard);
	slist_push_head(&guards, &guard->link);

	/* A grant that comes between these two changes the generation. */
	check_in_table(guard);
	guard->shared = guard_register(mailbox->install, name, &guard->lease);
	return guard;
}

const Lease *
guard_transaction(const char *name, int64 token)
{
	Guard *guard = newest_guard(name);
	int others = 0;

	for (; guard != NULL && guard->token != token; guard = guard->earlier)
		others++;
	if (others == MAX_GUARDS_ON_LOCK)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a transaction cannot be guarded by more than %d grants of lock \"%s\"",
					   MAX_GUARDS_ON_LOCK, name));
	if (guard == NULL)
		guard = add_guard(name, token);

	if (lf_clock_now() >= guard->live_until ||
		guard->generation != pg_atomic_read_u64(&guard->mailbox->generation))
		check_in_table(guard);
	return &guard->lease;
}

bool
lf_guard(const char *name, int64 token)
{
	return !guard_transaction(name, token)->terms.shared;
}

int64
lf_guarded_token(const char *name)
{
	const Guard *guard = newest_guard(name);

	while (guard != NULL && guard->lease.terms.shared)
		guard = guard->earlier;
	return guard != NULL ? guard->token : 0;
}
