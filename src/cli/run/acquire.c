/*
 * Queueing for the lock.
 *
 * Every try carries the same request id, so a grant whose reply was lost is
 * found again instead of being waited for.
 *
 * With --once, acquire_once is asked before the wait and after it, but does not
 * do the waiting: as a function, it would hold back vacuum for all that time.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/duration.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/grants.h"
#include "cli/run/lease.h"
#include "cli/run/nesting.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

/* Even --no-wait retries through an outage this long, or as long as a lease if that is less. */
#define OUTAGE_PATIENCE 10000
#define LAST_TRY_TIME 500
#define WITHDRAW_TIME 1000
#define MOST_WASTED_GRANTS 3

/* Without -w, a database that has not been there for this long is taken for a mistake. */
#define CONNECT_PATIENCE 60000

#define FIRST_PAUSE 250
#define LONGEST_PAUSE 5000

typedef struct Request
{
	Lease *lease;
	RandomId id;
	Millis wait_until;
	Millis retry_until;
	Millis pause;		  /* before the next try */
	Millis failing_since; /* NEVER unless the database has been away since then */
	bool has_complained;
	bool has_announced;
} Request;

typedef enum Outcome
{
	OUTCOME_GRANTED,
	OUTCOME_DONE,	  /* the run of --once is complete */
	OUTCOME_HELD,	  /* of acquire_once only */
	OUTCOME_DEADLOCK, /* an enclosing run is in the way, and the user has been told */
	OUTCOME_FAILED	  /* see the lease's error */
} Outcome;

static DbLimit
limit_or_signal(Millis deadline)
{
	return (DbLimit){.deadline = deadline,
					 .interrupt_count = 1,
					 .interrupts = {{.fd = signals_fd(), .events = POLLIN}}};
}

/* Cron would mail a message, so news that is no failure goes only to a terminal or a log. */
static bool
is_talkative(const Lease *lease)
{
	return lease->options->verbose || isatty(STDERR_FILENO);
}

static bool
connect_by(Lease *lease, Millis deadline)
{
	Millis patience = db_target_connect_time(lease->db.target);
	DbLimit limit = limit_or_signal(millis_min(deadline, clock_now() + patience));
	DbStatus status;

	/* Only while waiting.  A holder has its lease to lose, so it tries whatever the error. */
	lease->db.sorts_refusals = true;
	status = db_connect(&lease->db, &limit, &lease->error);
	lease->db.sorts_refusals = false;
	return status == DB_OK;
}

/* A wait that has no limit would otherwise keep an outage to itself for ever. */
static void
complain_once(Request *request, Millis last_try)
{
	const Lease *lease = request->lease;
	bool is_endless = last_try == NEVER && clock_now() - request->failing_since >= CONNECT_PATIENCE;

	if (request->has_complained || !(is_talkative(lease) || is_endless))
		return;
	message("still trying for lock \"%s\", after: %s", lease->name, lease->error.message);
	request->has_complained = true;
}

/* Returns false, rather than sleep, if the last error is final or there is no time left. */
static bool
await_next_try(Request *request, Millis last_try)
{
	Millis now = clock_now();
	Millis pause = request->pause;

	if (signals_caught() != 0 || !db_error_is_transient(&request->lease->error) || now >= last_try)
		return false;
	request->failing_since = millis_min(request->failing_since, now);
	request->pause = millis_min(2 * pause, LONGEST_PAUSE);
	complain_once(request, last_try);
	return signals_sleep(millis_min(pause, last_try - now));
}

static bool
connect_at_start(Request *request)
{
	Millis last_try =
		request->wait_until == NEVER ? clock_now() + CONNECT_PATIENCE : request->wait_until;

	while (!connect_by(request->lease, NEVER))
		if (!await_next_try(request, last_try))
			return false;
	return true;
}

/* One call of the statement wait or try_once, on an open connection. */
static Outcome
call_acquire(const Request *request, const char *sql, Millis wait_until)
{
	Lease *lease = request->lease;
	const RunOptions *options = lease->options;
	bool has_run = sql == lease->sql.try_once;
	Millis now = clock_now();
	Millis wait = millis_max(wait_until - now, 0);
	const DurationText ttl_text = duration_format(options->ttl);
	const DurationText wait_text = duration_format(wait);
	const char *const values[] = {lease->sql.lock,	options->holder,
								  ttl_text.text,	wait_until == NEVER ? NULL : wait_text.text,
								  request->id.text, options->run};
	DbLimit limit = limit_or_signal(now + wait + DB_ANSWER_TIME);
	PGresult *result = NULL;
	Outcome outcome = OUTCOME_GRANTED;

	if (db_send(&lease->db, sql, has_run ? 6 : 5, values, &limit, &lease->error) != DB_OK ||
		db_await_turn(&lease->db, &limit, WITHDRAW_TIME, &result, &lease->error) != DB_OK)
		return OUTCOME_FAILED;

	if (has_run && strcmp(PQgetvalue(result, 0, 1), "granted") != 0)
		outcome = strcmp(PQgetvalue(result, 0, 1), "done") == 0 ? OUTCOME_DONE : OUTCOME_HELD;
	else
	{
		snprintf(lease->token, sizeof(lease->token), "%s", PQgetvalue(result, 0, 0));
		lease->sent_at = now;
	}
	PQclear(result);
	return outcome;
}

static Outcome
try_to_acquire(const Request *request, Millis wait_until)
{
	const Lease *lease = request->lease;
	Outcome outcome;

	if (lease->options->run == NULL)
		return call_acquire(request, lease->sql.wait, wait_until);

	/* After the wait, its request id brings the same grant, unless the run is done by then. */
	while ((outcome = call_acquire(request, lease->sql.try_once, 0)) == OUTCOME_HELD)
	{
		if (call_acquire(request, lease->sql.wait, wait_until) == OUTCOME_GRANTED)
			continue;
		if (!db_error_is(&lease->error, SQLSTATE_LOCK_HELD))
			return OUTCOME_FAILED;
		outcome = call_acquire(request, lease->sql.try_once, 0);
		return outcome == OUTCOME_HELD ? OUTCOME_FAILED : outcome;
	}
	return outcome;
}

static void
describe_holder(Lease *lease)
{
	DbLimit limit = limit_or_signal(clock_now() + DB_ANSWER_TIME);

	grants_describe_holder(lease, &limit);
}

/* Asks without waiting first, if there is something to check or to say before a wait. */
static Outcome
look_and_queue(Request *request)
{
	Lease *lease = request->lease;
	bool announces = is_talkative(lease) && !request->has_announced;

	if (request->wait_until > clock_now() && (announces || nesting_is_inner_run()))
	{
		Outcome outcome = try_to_acquire(request, 0);
		DbLimit limit = limit_or_signal(clock_now() + DB_ANSWER_TIME);
		Answer would_deadlock;

		if (outcome != OUTCOME_FAILED || signals_caught() != 0 ||
			!db_error_is(&lease->error, SQLSTATE_LOCK_HELD))
			return outcome;
		would_deadlock = nesting_would_deadlock(lease, &limit);
		if (would_deadlock != ANSWER_FALSE)
			return would_deadlock == ANSWER_TRUE ? OUTCOME_DEADLOCK : OUTCOME_FAILED;
		if (announces)
		{
			describe_holder(lease);
			message("waiting for lock \"%s\": %s", lease->name, lease->error.detail);
			request->has_announced = true;
		}
	}
	return try_to_acquire(request, request->wait_until);
}

/* One try, on an open connection. */
static Outcome
ask_for_grant(Request *request)
{
	Millis asked_at = clock_now();
	Outcome outcome = look_and_queue(request);
	DbLimit limit = limit_or_signal(clock_now() + DB_ANSWER_TIME);

	/* A wait that was broken off, as by a statement_timeout, is taken up again promptly. */
	if (clock_now() - asked_at >= FIRST_PAUSE)
		request->pause = FIRST_PAUSE;
	if (clock_now() - asked_at > DB_ANSWER_TIME)
		request->failing_since = NEVER;
	if (outcome == OUTCOME_GRANTED && !grants_read_grace(request->lease, &limit))
		return OUTCOME_FAILED;
	return outcome;
}

/* Until there is an answer, a refusal, a signal, or an outage that lasts too long. */
static Outcome
obtain_grant(Request *request)
{
	Lease *lease = request->lease;

	do
	{
		Outcome outcome = connect_by(lease, request->retry_until + LAST_TRY_TIME)
							  ? ask_for_grant(request)
							  : OUTCOME_FAILED;

		if (outcome != OUTCOME_FAILED)
		{
			lease->error = (DbError){DB_OK};
			return outcome;
		}
	} while (await_next_try(request, request->retry_until));
	return OUTCOME_FAILED;
}

/*
 * After a wait, all that is known is that the lease began at some time since
 * the request.  A renewal gives it a start that can be counted from.
 */
static Answer
make_lease_fresh(Lease *lease)
{
	Millis ttl = lease->options->ttl;
	Millis surely_over = clock_now() + ttl;

	while (clock_now() >= lease->sent_at + schedule_renew_after(ttl))
	{
		Answer answer;

		if (signals_caught() != 0 || clock_now() >= surely_over)
			return ANSWER_UNKNOWN;
		answer = run_lease_renew(lease, surely_over, signals_fd());
		if (answer == ANSWER_FALSE)
			return answer;
		if (answer == ANSWER_UNKNOWN)
			signals_sleep(schedule_retry_pause(ttl));
	}
	return ANSWER_TRUE;
}

static int
explain_failure(Lease *lease)
{
	const RunOptions *options = lease->options;

	if (signals_caught() != 0)
		return EXIT_SIGNAL_BASE + signals_caught();
	if (!db_error_is(&lease->error, SQLSTATE_LOCK_HELD))
		return db_error_report(&lease->db, &lease->error);

	/* Who calls a busy lock success wants no mail from cron about it. */
	if (options->busy_code != EXIT_OK || options->verbose)
	{
		describe_holder(lease);
		db_error_report(&lease->db, &lease->error);
	}
	return options->busy_code;
}

static int
explain_outcome(Lease *lease, Outcome outcome)
{
	const RunOptions *options = lease->options;

	if (outcome == OUTCOME_FAILED)
		return explain_failure(lease);

	/* This is a mistake in a script, which -E 0 must not hide. */
	if (outcome == OUTCOME_DEADLOCK)
		return options->busy_code != EXIT_OK ? options->busy_code : EXIT_BUSY;
	if (is_talkative(lease))
		message("run \"%s\" of lock \"%s\" is already complete", options->run, lease->name);
	return EXIT_OK;
}

bool
run_lease_acquire(Lease *lease, int *exit_code)
{
	const RunOptions *options = lease->options;
	Request request = {.lease = lease, .pause = FIRST_PAUSE, .failing_since = NEVER};

	if (!make_random_id(&request.id))
	{
		message("could not get random bytes for the request id");
		*exit_code = EXIT_SYSTEM;
		return false;
	}
	request.wait_until = millis_min(clock_now() + options->wait, NEVER);

	if (!connect_at_start(&request))
	{
		*exit_code = explain_failure(lease);
		return false;
	}

	for (int wasted = 0; wasted < MOST_WASTED_GRANTS; wasted++)
	{
		Millis patience = millis_min(millis_max(options->ttl, 1000), OUTAGE_PATIENCE);
		Outcome outcome;

		request.retry_until = millis_max(request.wait_until, clock_now() + patience);
		outcome = obtain_grant(&request);
		if (outcome != OUTCOME_GRANTED)
		{
			*exit_code = explain_outcome(lease, outcome);

			/* An earlier statement may have brought a grant. */
			if (*lease->token != '\0')
				run_lease_release(lease, 0, clock_now() + RELEASE_PATIENCE);
			return false;
		}
		if (make_lease_fresh(lease) == ANSWER_TRUE || signals_caught() != 0)
			return true;
	}
	message("lock \"%s\" was granted, but lost before the command could start: try a longer --ttl",
			lease->name);
	*exit_code = EXIT_LOCK_LOST;
	return false;
}
