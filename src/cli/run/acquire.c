/*
 * Queueing for the lock.
 *
 * The place belongs to the request, and each call keeps it for a while longer.
 * Between calls the connection is closed, so that waiters leave the server's
 * connections, and a pooler's, to the holders.  The server lets a few calls
 * sleep, those nearest the front, and tells the others when to come back.
 */
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/grants.h"
#include "cli/run/nesting.h"
#include "cli/run/request.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

/* Even --no-wait retries through an outage this long, or as long as a lease if that is less. */
#define OUTAGE_PATIENCE 10000
#define LAST_TRY_TIME 500
#define MOST_WASTED_GRANTS 3

/* Without -w, a database that has not been there for this long is taken for a mistake. */
#define CONNECT_PATIENCE 60000

/* Calls are short, so that a frozen server is noticed and vacuum is not held back. */
#define LONGEST_SLEEP 3000

/* The connection is kept only over a pause this short, which means that the turn is near. */
#define LONGEST_CONNECTED_PAUSE 20

/* The server keeps a place for this long after a call. */
#define PLACE_LIFETIME 10000

/* After a failure. */
#define FIRST_PAUSE 250
#define LONGEST_PAUSE_WITH_PLACE 1000
#define LONGEST_PAUSE 5000

typedef struct Waiter
{
	Request request;
	Millis wait_until;
	Millis answered_at;	  /* of the last answer, or of the first connection */
	Millis pause;		  /* after the next failure */
	Millis failing_since; /* NEVER unless the database has been away since then */
	bool must_look;
	DbError obstacle; /* what the look found, until the user has been told */
	bool has_complained;
	bool is_run_done;
} Waiter;

typedef enum Outcome
{
	OUTCOME_GRANTED,
	OUTCOME_WAITING,
	OUTCOME_BUSY,	  /* and there is no time left to wait */
	OUTCOME_DONE,	  /* the run of --once is complete */
	OUTCOME_DEADLOCK, /* an enclosing run is in the way, and the user has been told */
	OUTCOME_FAILED	  /* see the lease's error */
} Outcome;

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
	DbLimit limit = run_limit_or_signal(millis_min(deadline, clock_now() + patience));
	DbStatus status;

	/* Only while waiting.  A holder has its lease to lose, so it tries whatever the error. */
	lease->db.sorts_refusals = true;
	status = db_connect(&lease->db, &limit, &lease->error);
	lease->db.sorts_refusals = false;
	return status == DB_OK;
}

/* Runs that cron starts together would otherwise all come back together, time after time. */
static Millis
scattered(Millis pause)
{
	uint16_t random_bits = 0;

	if (getentropy(&random_bits, sizeof(random_bits)) != 0)
		return pause;
	return pause - pause * random_bits / UINT16_MAX / 4;
}

/* Returns false if a signal has come. */
static bool
pause_between_calls(Lease *lease, Millis pause, Millis deadline)
{
	Millis duration = millis_min(scattered(pause), deadline - clock_now());

	if (duration > LONGEST_CONNECTED_PAUSE)
		db_close(&lease->db);
	return signals_caught() == 0 && signals_sleep(duration);
}

/* A wait that has no limit would otherwise keep an outage to itself for ever. */
static void
complain_once(Waiter *waiter, Millis last_try)
{
	const Lease *lease = waiter->request.lease;
	bool is_endless = last_try == NEVER && clock_now() - waiter->failing_since >= CONNECT_PATIENCE;

	if (waiter->has_complained || !(is_talkative(lease) || is_endless))
		return;
	message("still trying for lock \"%s\", after: %s", lease->name, lease->error.message);
	waiter->has_complained = true;
}

/* Returns false, rather than sleep, if the last error is final or there is no time left. */
static bool
pause_after_failure(Waiter *waiter, Millis last_try)
{
	Lease *lease = waiter->request.lease;
	Millis now = clock_now();
	Millis pause = waiter->pause;
	bool has_place = waiter->request.place > 0 && now < waiter->answered_at + PLACE_LIFETIME;

	if (signals_caught() != 0 || !db_error_is_transient(&lease->error) || now >= last_try)
		return false;
	waiter->failing_since = millis_min(waiter->failing_since, now);
	waiter->pause = millis_min(2 * pause, has_place ? LONGEST_PAUSE_WITH_PLACE : LONGEST_PAUSE);
	complain_once(waiter, last_try);
	return pause_between_calls(lease, pause, last_try);
}

static bool
connect_at_start(Waiter *waiter)
{
	Millis last_try =
		waiter->wait_until == NEVER ? clock_now() + CONNECT_PATIENCE : waiter->wait_until;

	while (!connect_by(waiter->request.lease, NEVER))
		if (!pause_after_failure(waiter, last_try))
			return false;
	return true;
}

static void
describe_obstacle(Lease *lease)
{
	DbLimit limit = run_limit_or_signal(clock_now() + DB_ANSWER_TIME);

	grants_describe_obstacle(lease, &limit);
}

/* Only a try is told what is in the way, so one comes first if that is to be announced. */
static RequestState
look_and_queue(Waiter *waiter, bool may_sleep)
{
	Request *request = &waiter->request;
	Millis left = waiter->wait_until - clock_now();

	if (left <= 0)
		return request_try(request);
	if (waiter->must_look)
	{
		RequestState state = request_try(request);

		if (state != REQUEST_HELD)
			return state;
		describe_obstacle(request->lease);
		waiter->obstacle = request->lease->error;
		waiter->must_look = false;
	}
	return request_queue(request, may_sleep ? millis_min(left, LONGEST_SLEEP) : 0);
}

/* The order can change at a restart or a failover, so every answer is checked. */
static Outcome
check_place(Waiter *waiter)
{
	Lease *lease = waiter->request.lease;
	DbLimit limit = run_limit_or_signal(clock_now() + DB_ANSWER_TIME);
	Answer would_deadlock = nesting_would_deadlock(lease, waiter->request.place, &limit);

	if (would_deadlock == ANSWER_FALSE)
		return OUTCOME_WAITING;
	return would_deadlock == ANSWER_TRUE ? OUTCOME_DEADLOCK : OUTCOME_FAILED;
}

/* One try, on an open connection. */
static Outcome
ask_for_grant(Waiter *waiter, bool may_sleep)
{
	RequestState state = look_and_queue(waiter, may_sleep);
	DbLimit limit = run_limit_or_signal(clock_now() + DB_ANSWER_TIME);

	switch (state)
	{
		case REQUEST_GRANTED:
			return grants_read_grace(waiter->request.lease, &limit) ? OUTCOME_GRANTED
																	: OUTCOME_FAILED;
		case REQUEST_WAITING:
			return check_place(waiter);
		case REQUEST_HELD:
			return OUTCOME_BUSY;
		case REQUEST_DONE:
			return OUTCOME_DONE;
		case REQUEST_FAILED:
			break;
	}
	return OUTCOME_FAILED;
}

static void
note_answer(Waiter *waiter)
{
	waiter->answered_at = clock_now();
	waiter->pause = FIRST_PAUSE;
	waiter->failing_since = NEVER;
}

/* Returns false if a signal has come. */
static bool
pause_in_queue(Waiter *waiter)
{
	Lease *lease = waiter->request.lease;

	note_answer(waiter);
	if (waiter->obstacle.status != DB_OK)
		message("waiting for lock \"%s\": %s", lease->name, waiter->obstacle.detail);
	waiter->obstacle.status = DB_OK;
	return pause_between_calls(lease, waiter->request.retry_in, waiter->wait_until);
}

/*
 * Until there is a decision, a refusal, a signal, or an outage that lasts too
 * long.  A call sleeps only after one that was answered, so a statement_timeout
 * never looks like an outage.
 */
static Outcome
obtain_grant(Waiter *waiter)
{
	Lease *lease = waiter->request.lease;
	Millis patience = millis_min(millis_max(lease->options->ttl, 1000), OUTAGE_PATIENCE);
	Outcome outcome = OUTCOME_FAILED;

	note_answer(waiter);
	for (;;)
	{
		Millis trying_since = millis_min(waiter->failing_since, clock_now());
		Millis last_try = millis_max(waiter->wait_until, trying_since + patience);

		outcome = connect_by(lease, last_try + LAST_TRY_TIME)
					  ? ask_for_grant(waiter, outcome == OUTCOME_WAITING)
					  : OUTCOME_FAILED;
		if (outcome != OUTCOME_WAITING && outcome != OUTCOME_FAILED)
			return outcome;
		if (outcome == OUTCOME_WAITING ? !pause_in_queue(waiter)
									   : !pause_after_failure(waiter, last_try))
			return OUTCOME_FAILED;
	}
}

/*
 * After a call that slept, all that is known is that the lease began at some time
 * since it was sent.  A renewal gives it a start that can be counted from.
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
explain_busy(Lease *lease)
{
	const RunOptions *options = lease->options;

	/* Who calls a busy lock success wants no mail from cron about it. */
	if (options->busy_code != EXIT_OK || options->verbose)
	{
		describe_obstacle(lease);
		db_error_report(&lease->db, &lease->error);
	}
	return options->busy_code;
}

static int
explain_outcome(Lease *lease, Outcome outcome)
{
	const RunOptions *options = lease->options;

	if (signals_caught() != 0 && outcome != OUTCOME_DONE)
		return EXIT_SIGNAL_BASE + signals_caught();
	if (outcome == OUTCOME_FAILED)
		return db_error_report(&lease->db, &lease->error);
	if (outcome == OUTCOME_BUSY)
		return explain_busy(lease);

	/* This is a mistake in a script, which -E 0 must not hide. */
	if (outcome == OUTCOME_DEADLOCK)
		return options->busy_code != EXIT_OK ? options->busy_code : EXIT_BUSY;
	if (is_talkative(lease))
		message("run \"%s\" of lock \"%s\" is already complete", options->run, lease->name);
	return EXIT_OK;
}

static bool
begin_waiting(Waiter *waiter, Lease *lease, Millis wait)
{
	*waiter = (Waiter){.request.lease = lease,
					   .wait_until = millis_min(clock_now() + millis_min(wait, NEVER), NEVER),
					   .pause = FIRST_PAUSE,
					   .failing_since = NEVER,
					   .must_look = is_talkative(lease)};
	*lease->token = '\0';
	if (make_random_id(&waiter->request.id))
		return true;
	message("could not get random bytes for the request id");
	return false;
}

static bool
obtain_fresh_grant(Waiter *waiter, int *exit_code)
{
	Lease *lease = waiter->request.lease;

	for (int wasted = 0; wasted < MOST_WASTED_GRANTS; wasted++)
	{
		Outcome outcome = obtain_grant(waiter);

		if (outcome != OUTCOME_GRANTED)
		{
			waiter->is_run_done = outcome == OUTCOME_DONE;
			*exit_code = explain_outcome(lease, outcome);
			request_give_up(&waiter->request);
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

bool
run_lease_acquire(Lease *lease, int *exit_code)
{
	Waiter waiter;

	if (!begin_waiting(&waiter, lease, lease->options->wait))
		*exit_code = EXIT_SYSTEM;
	else if (!connect_at_start(&waiter))
		*exit_code = explain_outcome(lease, OUTCOME_FAILED);
	else
		return obtain_fresh_grant(&waiter, exit_code);
	return false;
}

/* The database has answered before, so its absence is an outage and no mistake. */
bool
run_lease_acquire_again(Lease *lease, Millis allowance, int *exit_code)
{
	Waiter waiter;
	int own_code;

	if (!begin_waiting(&waiter, lease, lease->options->wait + allowance))
		return false;
	if (obtain_fresh_grant(&waiter, &own_code))
		return true;
	if (waiter.is_run_done || signals_caught() != 0)
		*exit_code = own_code;
	return false;
}
