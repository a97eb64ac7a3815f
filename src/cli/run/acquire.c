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
#include "cli/run/lease.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

/* Even --no-wait retries through an outage this long, or as long as a lease if that is less. */
#define OUTAGE_PATIENCE 10000
#define RETRY_PAUSE 250
#define LAST_TRY_TIME 500
#define WITHDRAW_TIME 1000
#define MOST_WASTED_GRANTS 3

typedef struct Request
{
	Lease *lease;
	char holder[256];
	RandomId id;
	Millis wait_until;
	Millis retry_until;
	bool has_complained;
	bool server_is_checked;
} Request;

typedef enum Outcome
{
	OUTCOME_GRANTED,
	OUTCOME_DONE,  /* the run of --once is complete */
	OUTCOME_HELD,  /* of acquire_once only */
	OUTCOME_FAILED /* see the lease's error */
} Outcome;

static DbLimit
limit_or_signal(Millis deadline)
{
	return (DbLimit){.deadline = deadline,
					 .interrupt_count = 1,
					 .interrupts = {{.fd = signals_fd(), .events = POLLIN}}};
}

static bool
identify(Request *request)
{
	char host[200] = "";

	gethostname(host, sizeof(host) - 1);
	snprintf(request->holder, sizeof(request->holder), "%s:%ld", host, (long) getpid());
	return make_random_id(&request->id);
}

static bool
connect_by(Lease *lease, Millis deadline)
{
	Millis patience = db_target_connect_time(lease->db.target);
	DbLimit limit = limit_or_signal(millis_min(deadline, clock_now() + patience));

	return db_connect(&lease->db, &limit, &lease->error) == DB_OK;
}

/* Returns false, rather than sleep, if the last error is final or there is no time left. */
static bool
await_next_try(Request *request, Millis last_try)
{
	const Lease *lease = request->lease;

	if (signals_caught() != 0 || !db_error_is_transient(&lease->error) || clock_now() >= last_try)
		return false;
	if (!request->has_complained)
		message("still trying for lock \"%s\", after: %s", lease->name, lease->error.message);
	request->has_complained = true;
	return signals_sleep(millis_min(RETRY_PAUSE, last_try - clock_now()));
}

/* Short of -w, a database that was never there is more likely a mistake than an outage. */
static bool
connect_at_start(Request *request)
{
	Millis last_try = request->wait_until == NEVER ? 0 : request->wait_until;

	while (!connect_by(request->lease, NEVER))
		if (!await_next_try(request, last_try))
			return false;
	return true;
}

static bool
server_can_serve(Request *request)
{
	Lease *lease = request->lease;
	const char *option = run_options_needing_1_1(lease->options);
	DbLimit limit = limit_or_signal(clock_now() + DB_ANSWER_TIME);

	if (!request->server_is_checked)
		request->server_is_checked =
			option == NULL || db_require_1_1(&lease->db, option, &limit, &lease->error) == DB_OK;
	return request->server_is_checked;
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
	const char *const values[] = {
		lease->sql.lock,  options->holder ? options->holder : request->holder,
		ttl_text.text,	  wait_until == NEVER ? NULL : wait_text.text,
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

/* Until there is an answer, a refusal, a signal, or an outage that lasts too long. */
static Outcome
obtain_grant(Request *request)
{
	Lease *lease = request->lease;
	bool announce = request->wait_until > clock_now() && isatty(STDERR_FILENO);

	for (;;)
	{
		Outcome outcome = OUTCOME_FAILED;

		if (connect_by(lease, request->retry_until + LAST_TRY_TIME) && server_can_serve(request))
			outcome = try_to_acquire(request, announce ? 0 : request->wait_until);
		if (outcome != OUTCOME_FAILED)
		{
			lease->error = (DbError){DB_OK};
			return outcome;
		}
		if (announce && signals_caught() == 0 && db_error_is(&lease->error, SQLSTATE_LOCK_HELD))
		{
			message("waiting for lock \"%s\": %s", lease->name, lease->error.detail);
			announce = false;
		}
		else if (!await_next_try(request, request->retry_until))
			return OUTCOME_FAILED;
	}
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
explain_failure(const Lease *lease)
{
	const RunOptions *options = lease->options;

	if (signals_caught() != 0)
		return EXIT_SIGNAL_BASE + signals_caught();
	if (!db_error_is(&lease->error, SQLSTATE_LOCK_HELD))
		return db_error_report(&lease->db, &lease->error);

	/* Who calls a busy lock success wants no mail from cron about it. */
	if (options->busy_code != EXIT_OK)
		db_error_report(&lease->db, &lease->error);
	return options->busy_code;
}

/* Cron would mail a message, so only a terminal gets one. */
static int
skip_complete_run(const Lease *lease)
{
	if (isatty(STDERR_FILENO))
		message("run \"%s\" of lock \"%s\" is already complete", lease->options->run, lease->name);
	return EXIT_OK;
}

bool
run_lease_acquire(Lease *lease, int *exit_code)
{
	const RunOptions *options = lease->options;
	Request request = {.lease = lease};

	if (!identify(&request))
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
			*exit_code =
				outcome == OUTCOME_DONE ? skip_complete_run(lease) : explain_failure(lease);

			/* With --once, the wait may have brought a grant before that. */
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
