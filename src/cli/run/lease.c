/* Renewing and releasing the lease, and completing its run.  Each is safe to repeat. */
#include "cli/run/lease.h"

#include <string.h>

#include "cli/common/duration.h"
#include "cli/common/message.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

#define SQLSTATE_STALE_TOKEN "LF001"
#define SQLSTATE_RUN_COMPLETE "LF005"

/* The exit is not held up for longer to explain it. */
#define HISTORY_PATIENCE 1000

/* One try of a statement that takes the lock, the token and one more value. */
typedef struct Call
{
	Millis deadline;
	int interrupt_fd;
	Millis sent_at; /* 0 until it has been sent */
} Call;

DbLimit
run_limit_or_signal(Millis deadline)
{
	return (DbLimit){.deadline = deadline, .has_interrupt = true, .interrupt_fd = signals_fd()};
}

static DbLimit
limit_of_try(const Lease *lease, const Call *call)
{
	Millis try_time = millis_min(schedule_try_time(lease->options->ttl), DB_ANSWER_TIME);

	return (DbLimit){.deadline = millis_min(call->deadline, clock_now() + try_time),
					 .has_interrupt = true,
					 .interrupt_fd = call->interrupt_fd};
}

/* The rows are of a name and a boolean. */
static Answer
read_answer(Lease *lease, const PGresult *rows)
{
	const RunOptions *options = lease->options;

	for (int row = 0; row < PQntuples(rows); row++)
		if (*PQgetvalue(rows, row, 1) != 't')
		{
			for (int i = 0; i < options->name_count; i++)
				if (strcmp(options->names[i], PQgetvalue(rows, row, 0)) == 0)
					lease->name = options->names[i];
			return ANSWER_FALSE;
		}
	return PQntuples(rows) > 0 ? ANSWER_TRUE : ANSWER_FALSE;
}

static Answer
ask(Lease *lease, const char *sql, const char *value, Call *call)
{
	const char *const values[] = {lease->sql.lock, lease->token, value};
	DbLimit limit = limit_of_try(lease, call);
	PGresult *result = NULL;
	DbError error;
	DbStatus status = db_connect(&lease->db, &limit, &error);
	Answer answer;

	if (status == DB_OK)
	{
		limit = limit_of_try(lease, call);
		call->sent_at = clock_now();
		status = db_query(&lease->db, sql, 3, values, &limit, &result, &error);
	}
	if (status != DB_OK)
	{
		/* A try that was cut short says less about the cause than the one before. */
		if (lease->error.status == DB_OK ||
			(status != DB_INTERRUPTED && clock_now() < call->deadline))
			lease->error = error;
		return ANSWER_UNKNOWN;
	}
	answer = read_answer(lease, result);
	PQclear(result);
	lease->error = (DbError){DB_OK};
	return answer;
}

/* Signals so far were for the command, and none cuts the first try short. */
static Call
first_try(Millis deadline)
{
	signals_forget();
	return (Call){.deadline = deadline, .interrupt_fd = -1};
}

static bool
await_next_try(const Lease *lease, Call *call)
{
	call->interrupt_fd = signals_fd();
	return db_error_is_transient(&lease->error) && clock_now() < call->deadline &&
		   signals_sleep(schedule_retry_pause(lease->options->ttl));
}

Millis
run_lease_end_of_grace(const Lease *lease)
{
	return lease->sent_at + lease->options->ttl + lease->grace;
}

Answer
run_lease_renew(Lease *lease, Millis deadline, int interrupt_fd)
{
	const DurationText ttl = duration_format(lease->options->ttl);
	Call call = {.deadline = deadline, .interrupt_fd = interrupt_fd};
	Answer answer = ask(lease, lease->sql.renew, ttl.text, &call);

	if (answer == ANSWER_TRUE)
		lease->sent_at = call.sent_at;
	return answer;
}

Answer
run_lease_release(Lease *lease, Millis min_hold, Millis deadline)
{
	const DurationText hold = duration_format(min_hold);
	Call call = first_try(deadline);

	do
	{
		bool maybe_done = call.sent_at != 0;
		Answer answer = ask(lease, lease->sql.release, min_hold > 0 ? hold.text : NULL, &call);

		if (answer != ANSWER_UNKNOWN)
			return maybe_done ? ANSWER_TRUE : answer;
	} while (await_next_try(lease, &call));
	return ANSWER_UNKNOWN;
}

/* The command, or a try whose reply was lost, may have recorded it.  So may a successor. */
static Answer
record_run(Lease *lease, Call *call)
{
	const char *run = lease->options->run;
	Answer answer =
		ask(lease, "SELECT $1::text, true FROM lockfence.complete($1, $3, $2)", run, call);

	if (answer == ANSWER_UNKNOWN && (db_error_is(&lease->error, SQLSTATE_RUN_COMPLETE) ||
									 db_error_is(&lease->error, SQLSTATE_STALE_TOKEN)))
		return ask(lease,
				   "SELECT name, token = $2 FROM lockfence.runs WHERE name = $1 AND run = $3", run,
				   call);
	return answer;
}

/*
 * The record is an ordinary commit, as durable as the session's settings make
 * it; the renewal after it waits for the quorum whatever they are.  While the
 * quorum is gone only renewals are sent: they earn the lease its grace, and
 * each commit that was given up would leave a backend waiting.
 */
Answer
run_lease_complete(Lease *lease, Millis deadline)
{
	Call call = first_try(deadline);
	bool is_confirming = true;

	do
	{
		Answer recorded = is_confirming ? record_run(lease, &call) : ANSWER_UNKNOWN;
		DbError cause = lease->error;

		if (recorded == ANSWER_FALSE ||
			(recorded == ANSWER_UNKNOWN && !db_error_is_transient(&cause)))
			return recorded;
		is_confirming = run_lease_renew(lease, deadline, call.interrupt_fd) != ANSWER_UNKNOWN;
		if (is_confirming && recorded == ANSWER_TRUE)
			return ANSWER_TRUE;
		if (is_confirming)
			lease->error = cause;
	} while (await_next_try(lease, &call));
	return ANSWER_UNKNOWN;
}

void
run_lease_explain_loss(Lease *lease)
{
	DbLimit limit = {.deadline = clock_now() + HISTORY_PATIENCE};
	DbGrantEnd end;

	if (db_find_grant_end(&lease->db, lease->name, lease->token, &limit, &end))
		message("lock \"%s\", token %s: %s", lease->name, lease->token, end.summary);
}
