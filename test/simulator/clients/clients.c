/*
 * clients.c
 *		Sessions that make random calls.
 *
 * They share what they know. Any of them may retry a recent attempt, or use a
 * token that it has seen in the table, whether or not a call has returned it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/standins/standins.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"
#include "common/errors.h"
#include "common/settings.h"
#include "lock/for_fence.h"

#define MAX_SESSIONS 4096

/* A call with more names than this makes a long batch, and fills a slice with the second. */
#define LONG_BATCH_NAMES 500
#define SLICE_NAMES 1500

int calls_made;
char sessions_changed;

static Session *sessions[MAX_SESSIONS];
static int session_count;
static bool clients_are_stopped;

Session *
session_with_id(int64 id)
{
	return sessions[id];
}

static void
pause_briefly(void)
{
	sleep_interruptibly(NULL, present + spread(1, shape.longest_pause));
}

void
make(SqlCall *call)
{
	statement_begins(call);
	if (++calls_made == shape.calls)
		wake(&sessions_changed);
	if (call->visit != NULL)
		sql_visit(call->visit);
	else
		call->answer = sql_call(call);
	statement_ends(call);
	foreach_request(request, call)
	{
		if (request->verb == VERB_ACQUIRE && request->answer == ANSWER_YES)
			me->session->latest_grant = request;
	}
}

static void
acquire(bool retries)
{
	const Attempt *attempt = retries ? recent_attempt() : NULL;

	make(attempt != NULL ? new_retry(attempt) : new_acquire(weighted(shape.forms, FORM_COUNT)));
}

/* The session's own latest grant, or a recent one from the table. NULL if there is none. */
static Entry *
choose_grant(void)
{
	const SqlCall *own = me->session->latest_grant;
	Entry *entry = newest_entry[below(shape.names)];

	if (own != NULL && !one_in(3))
		return find_entry(own->names[below(own->count)], own->returned);
	return entry != NULL && entry->older != NULL && one_in(4) ? entry->older : entry;
}

static SqlCall *
call_on(Verb verb, const Entry *entry, bool takes_all)
{
	SqlCall *call = new_call(verb);

	call->token = entry->token;
	call->run = run_of(entry);
	call->names[call->count++] = entry->name;
	if (takes_all)
	{
		call->form = FORM_ALL;
		call->count = 0;
		for (int name =
				 (entry->attempt->first_call->count > BUSY_NAMES ? MAX_NAMES : BUSY_NAMES) - 1;
			 name >= 0; name--)
		{
			if (find_entry(name, entry->token) != NULL)
				call->names[call->count++] = name;
		}
	}
	return call;
}

static void
use_grant(Verb verb, const Entry *entry)
{
	bool takes_all = (verb == VERB_RENEW || verb == VERB_RELEASE) && one_in(2);
	SqlCall *call;

	if (entry == NULL || (verb == VERB_FINISH && run_of(entry) == NO_RUN))
		return;
	call = call_on(verb, entry, takes_all);
	if (verb == VERB_RENEW && one_in(2))
		call->ttl = draw_ttl();
	if (verb == VERB_RELEASE && !takes_all && !entry->is_shared && one_in(shape.min_hold_odds))
		call->min_hold = draw_ttl();
	call->is_failure = verb == VERB_RELEASE && !takes_all && one_in(shape.failure_odds);
	if (verb == VERB_FORCE && one_in(2))
		call->token = 0;
	make(call);
	if (verb == VERB_RELEASE && !me->session->has_work)
		me->session->latest_grant = NULL;
}

static void
watch(void)
{
	SqlCall *call = new_call(VERB_WATCH);
	const Entry *entry;

	draw_names(call);
	entry = newest_entry[call->names[0]];
	call->token = entry != NULL && !one_in(3) ? entry->token : 0;
	call->wait = one_in(3) ? 0 : between(1, shape.longest_wait);
	make(call);
}

static void
advance_tokens(void)
{
	SqlCall *call = new_call(VERB_ADVANCE);

	call->token = Max(0, database.sequence - 10000) + spread(1, INT64CONST(1) << 36);
	make(call);
}

static void
write_something(void)
{
	transaction_write();
	me->session->has_work = true;
}

/* A transaction that writes, mostly under a guard, and may release its lock before it commits. */
static void
work(Entry *entry)
{
	if (entry == NULL)
		return;
	trace("works under %s", describe_entry(entry));
	write_something();
	if (entry->attempt->first_call->form == FORM_ONCE && !one_in(4))
	{
		make(call_on(VERB_COMPLETE, entry, false));
		me->session->guarded = entry;
	}
	else if (!one_in(4))
	{
		(void) lf_guard(lock_name(entry->name), entry->token);
		me->session->guarded = entry;
	}
	if (one_in(2))
		use_grant(VERB_RELEASE, entry);
	if (one_in(8))
		acquire(true);
	if (shape_has_visits() && one_in(8))
		enqueue_requests();
	if (one_in(2))
		pause_briefly();
	CHECK_FOR_INTERRUPTS();

	/* Work that rolls back and returns normally makes its wrapper call finish. */
	if (one_in(shape.rollback_odds))
	{
		AbortOutOfAnyTransaction();
		StartTransactionCommand();
		use_grant(VERB_FINISH, entry);
	}
}

static void
commit(void)
{
	me->session->commit_began_at = present;
	CommitTransactionCommand();
}

static SqlCall *
new_large_set(void)
{
	SqlCall *set = new_acquire(FORM_ALL);

	set->count = 1;
	set->wait = shape.longest_ttl;
	for (int name = BUSY_NAMES; name < MAX_NAMES; name++)
		set->names[set->count++] = name;
	return set;
}

/* A set that can be granted, one that can only wait, or a renewal. */
static void
call_large(const Entry *entry)
{
	SqlCall *call;

	if (one_in(4))
		call = new_large_set();
	else if (entry == NULL || one_in(2))
	{
		call = new_acquire(FORM_ALL);
		call->padding = SLICE_NAMES;
		draw_wait(call);
	}
	else
	{
		call = call_on(VERB_RENEW, entry, true);
		call->padding = SLICE_NAMES;
	}
	make(call);
}

/*
 * Releases so many locks at a commit that some go to the backlog, and then asks
 * for one of those. The padding makes a long batch, after which the backlog has
 * to wait, and a locked table makes the session go on without the keeper.
 */
static void
release_in_bulk(void)
{
	SqlCall *set = new_large_set();
	int busy_name = set->names[0];
	SqlCall *call;

	make(set);
	if (set->answer != ANSWER_YES)
		return;

	write_something();
	call = call_on(VERB_RELEASE, find_entry(busy_name, set->returned), true);
	call->padding = one_in(2) ? LONG_BATCH_NAMES : 0;
	make(call);
	if (one_in(2))
		lock_table(LF_LEASES, MILLISECONDS(1100));
	commit();

	StartTransactionCommand();
	call = set->attempt->has_id && one_in(2) ? new_retry(set->attempt) : new_acquire(FORM_ALL);
	call->names[0] = busy_name;
	call->count = 1;
	make(call);
}

/* By the end of a few calls in a row, the keeper has dealt with all that came before them. */
static void
ping_and_audit(void)
{
	TimestampTz began_at = present;

	for (int i = 0; i < (shape_has_large_calls() ? 8 * shape.clients : 3); i++)
		make(new_call(VERB_PING));
	audit(began_at);
}

static void
act(Action action)
{
	static const Verb verbs[ACTION_COUNT] = {[ACTION_RENEW] = VERB_RENEW,
											 [ACTION_RELEASE] = VERB_RELEASE,
											 [ACTION_FORCE] = VERB_FORCE,
											 [ACTION_IS_HELD] = VERB_IS_HELD,
											 [ACTION_FINISH] = VERB_FINISH};

	if (action == ACTION_ACQUIRE || action == ACTION_RETRY)
		acquire(action == ACTION_RETRY);
	else if (action == ACTION_WATCH)
		watch();
	else if (action == ACTION_ADVANCE)
		advance_tokens();
	else if (action == ACTION_WORK)
		work(choose_grant());
	else if (action == ACTION_BULK)
		release_in_bulk();
	else if (action == ACTION_LARGE)
		call_large(choose_grant());
	else if (action == ACTION_AUDIT)
		ping_and_audit();
	else if (action == ACTION_ENQUEUE)
		enqueue_requests();
	else if (action == ACTION_CALL_AGAIN)
		call_again();
	else if (action == ACTION_WITHDRAW)
		withdraw_requests();
	else
		use_grant(verbs[action], choose_grant());
}

static void
recover_from_error(void)
{
	int code = latest_error.sqlerrcode;
	SqlCall *call = me->session->call;

	check(code == ERRCODE_LOCK_NOT_AVAILABLE || code == ERRCODE_QUERY_CANCELED ||
			  code == ERRCODE_LF_NOT_CONFIRMED || code == ERRCODE_LF_NO_KEEPER ||
			  code == ERRCODE_LF_STALE_TOKEN || code == ERRCODE_LF_RUN_COMPLETE ||
			  code == ERRCODE_DISK_FULL,
		  NO_CRASH, "a client gets the error: %s", latest_error.message);

	/* A finish waits for a transaction that is at the same record. */
	if (call != NULL && (code == ERRCODE_LF_NOT_CONFIRMED || code == ERRCODE_LF_NO_KEEPER) &&
		!(call->verb == VERB_FINISH && may_be_held_up(call->began_at)))
		check_failure_has_cause(call, latest_error.message);
	if (code == ERRCODE_DISK_FULL || strstr(latest_error.message, "keeper failed") != NULL)
		check_error_is_own(call, code);
	if (call != NULL && call->visit == NULL && code == ERRCODE_LOCK_NOT_AVAILABLE)
	{
		call->answer = ANSWER_NO;
		statement_ends(call);
	}
	statement_fails(me->session);
	AbortOutOfAnyTransaction();
}

/* Returns whether the transaction has committed. */
static bool
transact(Action action)
{
	volatile bool has_committed = false;

	StartTransactionCommand();
	PG_TRY();
	{
		CHECK_FOR_INTERRUPTS();
		act(action);
		commit();
		has_committed = true;
	}
	PG_CATCH();
	{
		recover_from_error();
	}
	PG_END_TRY();
	return has_committed;
}

static void
connect_to_server(void)
{
	backend_start();
	result_set = palloc(sizeof(ResultSet));
}

static void
run_client(void)
{
	connect_to_server();
	while (!clients_are_stopped && calls_made < shape.calls && !(me->signals & SIGNAL_CLIENT_GONE))
	{
		Action action = weighted(shape.actions, ACTION_COUNT);

		if (action == ACTION_DISCONNECT)
			break;
		lf_timeout = one_in(4) ? (int) spread(1, 5000) : shape.timeout_ms;
		(void) transact(action);
		pause_briefly();
	}
	proc_exit(0);
}

static void
run_auditor(void)
{
	connect_to_server();
	for (int failures = 0; !transact(ACTION_AUDIT); failures++)
		check(failures < 5, LIVENESS, "calls still fail when the faults have stopped");
	proc_exit(0);
}

static void
start_session(void (*main)(void))
{
	Session *session = arena_new(Session);

	Assert(session_count + 1 < MAX_SESSIONS);
	*session = (Session){.id = ++session_count, .began_at = present};
	sessions[session->id] = session;
	spawn(PROCESS_BACKEND, "session", main)->session = session;
}

void
start_client(void)
{
	start_session(run_client);
}

void
start_auditor(void)
{
	start_session(run_auditor);
}

void
stop_clients(void)
{
	clients_are_stopped = true;
}

void
session_ends(Session *session)
{
	statement_fails(session);
	session->ended_at = present;
	wake(&sessions_changed);
}
