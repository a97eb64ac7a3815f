/*
 * call.c
 *		Running a statement for a request, and saying why it failed.
 *
 * A caller's role is set in the statement's own transaction, and ends
 * with it however it ends. So no connection has a state that could reach the
 * next caller, here or in a connection pooler.
 */
#include "cli/serve/call.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOG_INTERVAL 1000
#define SQLSTATE_BAD_AUTHORIZATION "28000"

const Role server_role = {""};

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

DbLimit
call_limit(Millis start)
{
	return (DbLimit){.deadline = start + database_timeout};
}

DbLimit
call_scrape_limit(Millis start)
{
	return (DbLimit){.deadline = start + database_timeout / 2};
}

/* An outage fails every request alike, so a line a second says enough. */
static void
call_log(const Db *db, const DbError *error)
{
	static _Atomic(Millis) quiet_until;
	Millis until = quiet_until;
	Millis now = clock_now();

	if (now >= until && atomic_compare_exchange_strong(&quiet_until, &until, now + LOG_INTERVAL))
		db_error_report(db, error);
}

void
call_log_outage(const DbError *error)
{
	call_log(&(Db){0}, error);
}

/* The server's own lack of a privilege is the operator's to mend, unlike a policy's refusal. */
static bool
is_forbidden(const Role *role, const DbError *error)
{
	return db_error_is(error, SQLSTATE_NOT_ALLOWED) &&
		   (role->name[0] != '\0' || strstr(error->message, "lock \"") != NULL);
}

static bool
is_clients_concern(const Role *role, const DbError *error)
{
	return is_forbidden(role, error) || db_error_is(error, SQLSTATE_CLASS_BAD_VALUE) ||
		   db_error_is(error, SQLSTATE_STALE_TOKEN) || db_error_is(error, SQLSTATE_RUN_COMPLETE);
}

void
call_log_refusal(const Role *role, const DbError *error)
{
	if (!is_clients_concern(role, error))
		call_log(&(Db){0}, error);
}

bool
call_failed(const Db *db, const Role *role, const DbError *error)
{
	if (!is_clients_concern(role, error))
		call_log(db, error);
	if (db->conn != NULL || db_error_is(error, SQLSTATE_BAD_AUTHORIZATION))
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

/* It is the credentials file that is wrong, whatever the SQLSTATE suggests of the request. */
static void
blame_credentials(const Role *role, DbError *error)
{
	if (role->name[0] == '\0' ||
		!(db_error_is(error, SQLSTATE_NOT_ALLOWED) || db_error_is(error, SQLSTATE_CLASS_BAD_VALUE)))
		return;
	strcpy(error->sqlstate, SQLSTATE_BAD_AUTHORIZATION);
	strcpy(error->hint, "each role in the credentials file must exist, and be granted to the role "
						"that lockfence serve connects as");
}

/*
 * Changes a setting, and leaves the transaction open for one more
 * statement: pipeline mode is libpq's way to send no Sync. Any failure closes db.
 */
static DbStatus
set_local(Db *db, const char *name, const char *value, const DbLimit *limit, DbError *error)
{
	static const char sql[] = "SELECT pg_catalog.set_config($1, $2, true)";
	const char *const values[] = {name, value};
	PGresult *result = NULL;
	bool is_set;

	*error = (DbError){.status = DB_UNREACHABLE, .message = "the connection broke"};
	if (PQenterPipelineMode(db->conn) && db_send(db, sql, 2, values, limit, error) == DB_OK &&
		PQsendFlushRequest(db->conn))
		db_receive(db, limit, &result, error);
	is_set = result != NULL;
	PQclear(result);

	/* On a closed db, the statement would connect again and run as the server's role. */
	if (is_set && db->conn != NULL && PQexitPipelineMode(db->conn))
		return DB_OK;
	if (error->status == DB_TIMED_OUT)
		db_abandon(db);
	db_close(db);
	return error->status;
}

static DbStatus
begin_as(Db *db, const Role *role, const DbLimit *limit, DbError *error)
{
	DbStatus status = set_local(db, "role", role->name, limit, error);

	if (status != DB_OK)
		blame_credentials(role, error);
	return status;
}

/* A backend that waits for a table does not notice that we have hung up, and keeps its slot. */
static DbStatus
set_timeout(Db *db, const DbLimit *limit, DbError *error)
{
	Millis left = millis_min(millis_max(limit->deadline - clock_now(), 1), INT32_MAX);
	Digits digits = {0};

	return set_local(db, "statement_timeout", digits_of(&digits, left), limit, error);
}

DbStatus
call_prepare(Db *db, const Role *role, const DbLimit *limit, DbError *error)
{
	DbStatus status = db_connect(db, limit, error);

	if (status == DB_OK && role->name[0] != '\0')
		status = begin_as(db, role, limit, error);
	return status;
}

DbStatus
call_send(Db *db, const Role *role, const Statement *statement, const DbLimit *limit,
		  DbError *error)
{
	DbStatus status = call_prepare(db, role, limit, error);

	if (status != DB_OK)
		return status;
	return db_send(db, statement->sql, count_values(statement), statement->values, limit, error);
}

bool
call_connect(CallKind kind, Db *db, const DbLimit *limit, DbError *error)
{
	DbStatus status = pool_take(kind, db, limit, error);

	if (status != DB_OK && status != DB_INTERRUPTED)
		call_log(db, error);
	return status == DB_OK;
}

PGresult *
call_on(Db *db, const Role *role, const Statement *statement, const DbLimit *limit, DbError *error)
{
	PGresult *result = NULL;
	bool again = true;

	/* A second try covers a connection that broke, or a primary that has become a standby. */
	for (int tries = 0; again && tries < 2; tries++)
	{
		DbStatus status = call_prepare(db, role, limit, error);

		if (status == DB_OK && statement->needs_timeout)
			status = set_timeout(db, limit, error);
		if (status == DB_OK)
			status = db_query(db, statement->sql, count_values(statement), statement->values, limit,
							  &result, error);
		again = status != DB_OK && call_failed(db, role, error);
	}
	return result;
}

PGresult *
call_database(const Role *role, CallKind kind, const Statement *statement, DbError *error)
{
	DbLimit limit = call_limit(clock_now());
	PGresult *result;
	Db db;

	if (!call_connect(kind, &db, &limit, error))
		return NULL;
	result = call_on(&db, role, statement, &limit, error);
	pool_return(kind, &db);
	return result;
}

/* Twelve digits give any duration to the millisecond. */
char *
call_json(json_t *value)
{
	char *text = allocated(json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(12)));

	json_decref(value);
	return text;
}

static void
pass_on(Answer *answer, Problem problem, const DbError *error)
{
	answer_problem(answer, problem, "%s%s%s", error->message, *error->detail ? ": " : "",
				   error->detail);
}

/* The server's own words may name hosts and roles, so those of a 503 go only to the log. */
void
call_answer_failure(Answer *answer, const Role *role, const DbError *error)
{
	if (db_error_is(error, SQLSTATE_CLASS_BAD_VALUE))
		pass_on(answer, PROBLEM_BAD_REQUEST, error);
	else if (is_forbidden(role, error))
		pass_on(answer, PROBLEM_FORBIDDEN, error);
	else if (db_error_is(error, SQLSTATE_NEEDS_UPDATE))
		pass_on(answer, PROBLEM_NEEDS_UPDATE, error);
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

bool
call_boolean(const PGresult *result, int column)
{
	return PQntuples(result) > 0 && PQgetvalue(result, 0, column)[0] == 't';
}
