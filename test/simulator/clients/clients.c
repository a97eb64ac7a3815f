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
#define MAX_ATTEMPTS 1024

/* A call with more names than this makes a long batch, and fills a slice with the second. */
#define LONG_BATCH_NAMES 500
#define SLICE_NAMES 1500

int calls_made;
char sessions_changed;

static Session *sessions[MAX_SESSIONS];
static int session_count;
static Attempt *attempts[MAX_ATTEMPTS];
static int attempt_count;
static bool clients_are_stopped;

Session *
session_with_id(int64 id)
{
	return sessions[id];
}

Attempt *
attempt_of(const char *holder)
{
	return attempts[number_in(holder)];
}

static void
pause_briefly(void)
{
	sleep_interruptibly(NULL, present + spread(1, shape.longest_pause));
}

static SqlCall *
new_call(Verb verb)
{
	SqlCall *call = arena_new(SqlCall);

	call->verb = verb;
	return call;
}

static void
make(SqlCall *call)
{
	call_begins(call);
	if (++calls_made == shape.calls)
		wake(&sessions_changed);
	call_ends(call, sql_call(call));
	if (call->verb == VERB_ACQUIRE && call->answer == ANSWER_YES)
		me->session->latest_grant = call;
}

static int64
draw_ttl(void)
{
	return spread(shape.shortest_ttl, shape.longest_ttl);
}

static void
shuffle_names(SqlCall *call, int count)
{
	for (int i = count - 1; i > 0; i--)
	{
		int other = below(i + 1);
		uint8 name = call->names[i];

		call->names[i] = call->names[other];
		call->names[other] = name;
	}
}

static void
draw_names(SqlCall *call)
{
	for (int i = 0; i < shape.names; i++)
		call->names[i] = i;
	shuffle_names(call, shape.names);
	call->count = call->form == FORM_ALL || call->form == FORM_ANY ? 1 + below(shape.names) : 1;
}

static int
draw_limit(Form form)
{
	if (form == FORM_SHARED)
		return below(4);
	return form == FORM_ANY ? 1 + below(2) : 0;
}

static void
draw_wait(SqlCall *call)
{
	bool may_be_endless = call->form != FORM_ANY && call->form != FORM_ONCE && call->padding == 0 &&
						  call->durable && !me->session->has_work;

	call->wait = one_in(3)					   ? 0
				 : may_be_endless && one_in(8) ? NO_LIMIT
											   : between(1, shape.longest_wait);
}

/* Each name has its own runs, and each is taken up when the one before is complete. */
static int
draw_run(int name)
{
	int run = name;

	while (run + BUSY_NAMES < MAX_RUNS && database.run_done[run] != NULL && !one_in(8))
		run += BUSY_NAMES;
	return run;
}

static SqlCall *
new_acquire(Form form)
{
	SqlCall *call = new_call(VERB_ACQUIRE);

	Assert(attempt_count < MAX_ATTEMPTS);
	call->attempt = attempts[attempt_count] = arena_new(Attempt);
	call->attempt->number = attempt_count++;
	call->attempt->has_id = !one_in(8);
	call->form = form;
	draw_names(call);
	call->ttl = draw_ttl();
	call->grace = one_in(4) ? 0 : shape.grace;
	call->limit = draw_limit(form);
	call->run = form == FORM_ONCE ? draw_run(call->names[0]) : NO_RUN;
	call->ephemeral = one_in(shape.ephemeral_odds);
	call->durable = form != FORM_ONE || !one_in(shape.volatile_odds);
	draw_wait(call);
	return call;
}

static SqlCall *
new_retry(const Attempt *attempt)
{
	const SqlCall *original = one_in(2) ? attempt->first_call : attempt->latest_call;
	SqlCall *call = new_call(VERB_ACQUIRE);

	memcpy(call, original, offsetof(SqlCall, answer));
	if (one_in(2))
		shuffle_names(call, call->count);
	if (one_in(shape.variation_odds))
		call->ttl = draw_ttl();
	if (one_in(shape.variation_odds))
		call->ephemeral = one_in(shape.ephemeral_odds);
	if (one_in(shape.variation_odds))
		call->limit = draw_limit(call->form);
	if (one_in(shape.variation_odds) && call->form == FORM_ONE)
		call->durable = !one_in(shape.volatile_odds);
	if (one_in(2 * shape.variation_odds) && call->form <= FORM_ANY && call->padding == 0)
	{
		call->form = below(FORM_ANY + 1);
		call->limit = draw_limit(call->form);
		call->durable = true;
		draw_names(call);
	}
	draw_wait(call);
	return call;
}

static void
acquire(bool retries)
{
	int age = (int) spread(1, 4);
	const Attempt *attempt = retries && age <= attempt_count ? attempts[attempt_count - age] : NULL;

	make(attempt != NULL && attempt->has_id ? new_retry(attempt)
											: new_acquire(weighted(shape.forms, FORM_COUNT)));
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

	if (entry == NULL)
		return;
	call = call_on(verb, entry, takes_all);
	if (verb == VERB_RENEW && one_in(2))
		call->ttl = draw_ttl();
	if (verb == VERB_RELEASE && !takes_all && !entry->is_shared && one_in(shape.min_hold_odds))
		call->min_hold = draw_ttl();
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
		sql_complete(entry->name, entry->attempt->first_call->run, entry->token);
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
	if (one_in(2))
		pause_briefly();
	CHECK_FOR_INTERRUPTS();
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
											 [ACTION_IS_HELD] = VERB_IS_HELD};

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
	if (call != NULL && (code == ERRCODE_LF_NOT_CONFIRMED || code == ERRCODE_LF_NO_KEEPER))
		check_failure_has_cause(call, latest_error.message);
	if (code == ERRCODE_DISK_FULL || strstr(latest_error.message, "keeper failed") != NULL)
		check_error_is_own(call, code);
	if (call != NULL)
		call_ends(call, code == ERRCODE_LOCK_NOT_AVAILABLE ? ANSWER_NO : ANSWER_FAILED);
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
	if (session->call != NULL)
		call_ends(session->call, ANSWER_FAILED);
	session->ended_at = present;
	wake(&sessions_changed);
}
