/* Renewing and releasing the lease, and recording its run.  Each is safe to repeat. */
#include "cli/run/lease.h"

#include <string.h>

#include "cli/common/duration.h"
#include "cli/common/message.h"
#include "cli/common/system.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

#define SQLSTATE_STALE_TOKEN "LF001"
#define SQLSTATE_RUN_COMPLETE "LF005"

/* The server asks for a run even if the grant has none, and then ignores it. */
#define NO_RUN "-"

/* The exit is not held up for longer to explain it. */
#define HISTORY_PATIENCE 1000

static const char finish_sql[] = "SELECT $1::text, lockfence.finish($1, $2, $3)";
static const char fail_sql[] = "SELECT $1::text, lockfence.fail($1, $2, $3, $4, $5)";

/* One try of a statement. */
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
ask(Lease *lease, const char *sql, int count, const char *const *values, Call *call)
{
	DbLimit limit = limit_of_try(lease, call);
	PGresult *result = NULL;
	DbError error;
	DbStatus status = db_connect(&lease->db, &limit, &error);
	Answer answer;

	if (status == DB_OK)
	{
		limit = limit_of_try(lease, call);
		call->sent_at = clock_now();
		status = db_query(&lease->db, sql, count, values, &limit, &result, &error);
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
	const char *const values[] = {lease->sql.lock, lease->token, ttl.text};
	Call call = {.deadline = deadline, .interrupt_fd = interrupt_fd};
	Answer answer = ask(lease, lease->sql.renew, COUNT_OF(values), values, &call);

	if (answer == ANSWER_TRUE)
		lease->sent_at = call.sent_at;
	return answer;
}

/* A try that had no answer may be the reason that the next one finds no grant. */
static Answer
end_grant(Lease *lease, const char *sql, int count, const char *const *values, Call *call)
{
	call->sent_at = 0;
	do
	{
		bool maybe_done = call->sent_at != 0;
		Answer answer = ask(lease, sql, count, values, call);

		if (answer != ANSWER_UNKNOWN)
			return maybe_done ? ANSWER_TRUE : answer;
	} while (await_next_try(lease, call));
	return ANSWER_UNKNOWN;
}

Answer
run_lease_release(Lease *lease, Millis min_hold, Millis deadline)
{
	const DurationText hold = duration_format(min_hold);
	const char *const values[] = {lease->sql.lock, lease->token, min_hold > 0 ? hold.text : NULL};
	Call call = first_try(deadline);

	return end_grant(lease, lease->sql.release, COUNT_OF(values), values, &call);
}

static Answer
call_fail(Lease *lease, const char *name, const char *detail, Millis delay, Call *call)
{
	const char *run = lease->options->run;
	const DurationText delay_text = duration_format(delay);
	const char *const values[] = {name, run != NULL ? run : NO_RUN, lease->token, detail,
								  delay > 0 ? delay_text.text : NULL};

	return end_grant(lease, fail_sql, COUNT_OF(values), values, call);
}

static bool
repeats_earlier_name(const RunOptions *options, int index)
{
	for (int i = 0; i < index; i++)
		if (strcmp(options->names[i], options->names[index]) == 0)
			return true;
	return false;
}

/* Only fail has a delay, and each lock's policy may refuse it.  So a set ends lock by lock. */
static Answer
fail_each_lock(Lease *lease, const char *detail, Millis delay, Call *call)
{
	const RunOptions *options = lease->options;
	DbError refusal = {DB_OK};
	Answer outcome = ANSWER_TRUE;

	for (int i = 0; i < options->name_count && outcome != ANSWER_UNKNOWN; i++)
	{
		Answer answer;

		if (repeats_earlier_name(options, i))
			continue;
		answer = call_fail(lease, options->names[i], detail, delay, call);
		if (answer == ANSWER_UNKNOWN && delay > 0 &&
			db_error_is(&lease->error, SQLSTATE_CLASS_BAD_VALUE))
		{
			refusal = lease->error;
			answer = call_fail(lease, options->names[i], detail, 0, call);
		}
		if (answer != ANSWER_TRUE)
			outcome = answer;
	}
	if (refusal.status != DB_OK)
		message("--retry-delay does not hold back other machines: %s%s%s", refusal.message,
				*refusal.detail ? ": " : "", refusal.detail);
	return outcome;
}

Answer
run_lease_fail(Lease *lease, const char *detail, Millis delay, Millis deadline)
{
	Call call;

	if (lease->options->shared || (lease->options->run == NULL && delay == 0))
		return run_lease_release(lease, 0, deadline);
	call = first_try(deadline);
	return fail_each_lock(lease, detail, delay, &call);
}

Record
run_lease_finish(Lease *lease, Millis deadline)
{
	const char *const values[] = {lease->sql.lock, lease->options->run, lease->token};
	Call call = first_try(deadline);

	do
	{
		Answer answer = ask(lease, finish_sql, COUNT_OF(values), values, &call);

		if (answer != ANSWER_UNKNOWN)
			return answer == ANSWER_TRUE ? RECORD_MADE : RECORD_ROLLED_BACK;
		if (db_error_is(&lease->error, SQLSTATE_STALE_TOKEN) ||
			db_error_is(&lease->error, SQLSTATE_RUN_COMPLETE))
			return RECORD_LOCK_LOST;
	} while (await_next_try(lease, &call));
	return RECORD_UNKNOWN;
}

void
run_lease_explain_loss(Lease *lease)
{
	DbLimit limit = {.deadline = clock_now() + HISTORY_PATIENCE};
	DbGrantEnd end;

	if (db_find_grant_end(&lease->db, lease->name, lease->token, &limit, &end))
		message("lock \"%s\", token %s: %s", lease->name, lease->token, end.summary);
}
