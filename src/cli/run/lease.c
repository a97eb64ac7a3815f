/* Renewing and releasing the lease.  Both are safe to repeat. */
#include "cli/run/lease.h"

#include "cli/common/duration.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

static DbLimit
limit_of_try(const Lease *lease, Millis deadline, int interrupt_fd)
{
	Millis try_time = millis_min(schedule_try_time(lease->options->ttl), DB_ANSWER_TIME);

	return (DbLimit){.deadline = millis_min(deadline, clock_now() + try_time),
					 .interrupt_count = 1,
					 .interrupts = {{.fd = interrupt_fd, .events = POLLIN}}};
}

/* Calls a function of the name, the token and an interval. */
static Answer
ask(Lease *lease, const char *sql, const char *interval, Millis deadline, int interrupt_fd,
	Millis *sent_at)
{
	const char *const values[] = {lease->options->name, lease->token, interval};
	DbLimit limit = limit_of_try(lease, deadline, interrupt_fd);
	PGresult *result = NULL;
	DbError error;
	DbStatus status = db_connect(&lease->db, &limit, &error);
	Answer answer;

	if (status == DB_OK)
	{
		limit = limit_of_try(lease, deadline, interrupt_fd);
		*sent_at = clock_now();
		status = db_query(&lease->db, sql, 3, values, &limit, &result, &error);
	}
	if (status != DB_OK)
	{
		/* A try that was cut short says less about the cause than the one before. */
		if (lease->error.status == DB_OK || (status != DB_INTERRUPTED && clock_now() < deadline))
			lease->error = error;
		return ANSWER_UNKNOWN;
	}
	answer = *PQgetvalue(result, 0, 0) == 't' ? ANSWER_TRUE : ANSWER_FALSE;
	PQclear(result);
	lease->error = (DbError){DB_OK};
	return answer;
}

Answer
run_lease_renew(Lease *lease, Millis deadline, int interrupt_fd)
{
	const DurationText ttl = duration_format(lease->options->ttl);
	Millis sent_at = 0;
	Answer answer = ask(lease, "SELECT lockfence.renew($1, $2, $3)", ttl.text, deadline,
						interrupt_fd, &sent_at);

	if (answer == ANSWER_TRUE)
		lease->sent_at = sent_at;
	return answer;
}

Answer
run_lease_release(Lease *lease, Millis min_hold, Millis deadline)
{
	const DurationText hold = duration_format(min_hold);
	bool maybe_done = false;

	/* Signals so far were for the command, and none cuts the first try short. */
	signals_forget();
	for (int interrupt_fd = -1;; interrupt_fd = signals_fd())
	{
		Millis sent_at = 0;
		Answer answer = ask(lease, "SELECT lockfence.release($1, $2, $3)",
							min_hold > 0 ? hold.text : NULL, deadline, interrupt_fd, &sent_at);

		if (answer != ANSWER_UNKNOWN)
			return maybe_done ? ANSWER_TRUE : answer;
		maybe_done |= sent_at != 0;
		if (!db_error_is_transient(&lease->error) || clock_now() >= deadline ||
			!signals_sleep(schedule_retry_pause(lease->options->ttl)))
			return ANSWER_UNKNOWN;
	}
}
