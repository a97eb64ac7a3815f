/*
 * Queueing for the lock.
 *
 * Every try carries the same request id, so a grant whose reply was lost is
 * found again instead of being waited for.
 */
#include <stdio.h>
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
#define WITHDRAW_TIME 1000
#define MOST_WASTED_GRANTS 3

typedef struct Request
{
	Lease *lease;
	char holder[256];
	RandomId id;
	Millis wait_until;
	Millis retry_until;
} Request;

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

/* One call, on an open connection. */
static bool
call_wait_for(const Request *request, Millis wait_until)
{
	Lease *lease = request->lease;
	const RunOptions *options = lease->options;
	Millis now = clock_now();
	Millis wait = millis_max(wait_until - now, 0);
	const DurationText ttl_text = duration_format(options->ttl);
	const DurationText wait_text = duration_format(wait);
	const char *const values[] = {
		options->name, options->holder ? options->holder : request->holder, ttl_text.text,
		wait_until == NEVER ? NULL : wait_text.text, request->id.text};
	DbLimit limit = limit_or_signal(now + wait + DB_ANSWER_TIME);
	PGresult *result = NULL;

	if (db_send(&lease->db, "CALL lockfence.wait_for($1, $2, $3, $4, $5)", 5, values, &limit,
				&lease->error) != DB_OK ||
		db_await_turn(&lease->db, &limit, WITHDRAW_TIME, &result, &lease->error) != DB_OK)
		return false;

	snprintf(lease->token, sizeof(lease->token), "%s", PQgetvalue(result, 0, 0));
	lease->sent_at = now;
	lease->error = (DbError){DB_OK};
	PQclear(result);
	return true;
}

/* Until there is a grant, a refusal, a signal, or an outage that lasts too long. */
static bool
obtain_grant(const Request *request)
{
	Lease *lease = request->lease;
	const DbError *error = &lease->error;
	bool announce = request->wait_until > clock_now() && isatty(STDERR_FILENO);
	bool complained = false;

	while (!connect_by(lease, request->retry_until) ||
		   !call_wait_for(request, announce ? 0 : request->wait_until))
	{
		if (signals_caught() != 0)
			return false;
		if (announce && db_error_is(error, SQLSTATE_LOCK_HELD))
		{
			message("waiting for lock \"%s\": %s", lease->options->name, error->detail);
			announce = false;
			continue;
		}
		if (!db_error_is_transient(error) ||
			clock_now() + 2 * (Millis) RETRY_PAUSE >= request->retry_until)
			return false;
		if (!complained)
			message("still trying for lock \"%s\", after: %s", lease->options->name,
					error->message);
		complained = true;
		if (!signals_sleep(RETRY_PAUSE))
			return false;
	}
	return true;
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

	/* A database that was never there is more likely a mistake than an outage. */
	if (!connect_by(lease, NEVER))
	{
		*exit_code = explain_failure(lease);
		return false;
	}

	for (int wasted = 0; wasted < MOST_WASTED_GRANTS; wasted++)
	{
		Millis patience = millis_min(millis_max(options->ttl, 1000), OUTAGE_PATIENCE);

		request.retry_until = millis_max(request.wait_until, clock_now() + patience);
		if (!obtain_grant(&request))
		{
			*exit_code = explain_failure(lease);
			return false;
		}
		if (make_lease_fresh(lease) == ANSWER_TRUE || signals_caught() != 0)
			return true;
	}
	message("lock \"%s\" was granted, but lost before the command could start: try a longer --ttl",
			options->name);
	*exit_code = EXIT_LOCK_LOST;
	return false;
}
