/*
 * call.c
 *		Running a statement for a request, and saying why it failed.
 */
#include "cli/serve/call.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define LOG_INTERVAL 1000

static Millis database_timeout;

const char *
digits_of(Digits *digits, int64_t number)
{
	snprintf(digits->text, sizeof(digits->text), "%" PRId64, number);
	return digits->text;
}

void
call_init(Millis timeout)
{
	database_timeout = timeout;
}

Millis
call_timeout(void)
{
	return database_timeout;
}

DbLimit
call_limit(Millis start)
{
	return (DbLimit){.deadline = start + database_timeout};
}

/* An outage fails every request alike, so a line a second says enough. */
void
call_log(const Db *db, const DbError *error)
{
	static _Atomic(Millis) quiet_until;
	Millis until = quiet_until;
	Millis now = clock_now();

	if (now >= until && atomic_compare_exchange_strong(&quiet_until, &until, now + LOG_INTERVAL))
		db_error_report(db, error);
}

bool
call_failed(const Db *db, const DbError *error)
{
	if (!db_error_is(error, SQLSTATE_CLASS_BAD_VALUE))
		call_log(db, error);
	if (db->conn != NULL)
		return false;
	pool_forget_host(db->host);
	return error->status != DB_TIMED_OUT && !db_error_is(error, SQLSTATE_NO_QUORUM);
}

static int
count_values(const Statement *statement)
{
	int count = 0;

	while (statement->values[count] != NULL)
		count++;
	return count;
}

DbStatus
call_send(Db *db, const Statement *statement, const DbLimit *limit, DbError *error)
{
	return db_send(db, statement->sql, count_values(statement), statement->values, limit, error);
}

PGresult *
call_database(CallKind kind, const Statement *statement, DbError *error)
{
	DbLimit limit = call_limit(clock_now());
	PGresult *result = NULL;
	bool again = true;

	/* A second try covers a connection that broke, or a primary that has become a standby. */
	for (int tries = 0; again && tries < 2; tries++)
	{
		Db db;

		if (pool_take(kind, &db, &limit, error) != DB_OK)
		{
			call_log(&db, error);
			break;
		}
		again = db_query(&db, statement->sql, count_values(statement), statement->values, &limit,
						 &result, error) != DB_OK &&
				call_failed(&db, error);
		pool_return(kind, &db);
	}
	return result;
}

/* The server's own words may name hosts and roles, so those of a 503 go only to the log. */
void
call_answer_failure(Answer *answer, const DbError *error)
{
	if (db_error_is(error, SQLSTATE_CLASS_BAD_VALUE))
		answer_problem(answer, PROBLEM_BAD_REQUEST, "%s", error->message);
	else if (db_error_is(error, SQLSTATE_NO_QUORUM))
		answer_problem(answer, PROBLEM_NO_QUORUM, "the call was not confirmed in time");
	else if (error->status == DB_REFUSED)
		answer_problem(answer, PROBLEM_NO_DATABASE,
					   "the database failed with SQLSTATE %s; see the log of lockfence serve",
					   error->sqlstate);
	else
		answer_problem(answer, PROBLEM_NO_DATABASE,
					   "no primary answered; see the log of lockfence serve");
}

int64_t
call_integer(const PGresult *result, int column)
{
	return PQntuples(result) > 0 ? strtoll(PQgetvalue(result, 0, column), NULL, 10) : 0;
}
