/* Running one statement without ever blocking on the server. */
#include <stdio.h>
#include <string.h>

#include "cli/db/internal.h"

static DbStatus
connection_broke(const Db *db, DbError *error)
{
	return db_fail(error, DB_UNREACHABLE, PQerrorMessage(db->conn));
}

/* Sends what is left to send, and reads until PQgetResult() will not block. */
static DbStatus
await_result(Db *db, const DbLimit *limit, DbError *error)
{
	while (PQisBusy(db->conn))
	{
		int unsent = PQflush(db->conn);
		DbStatus status;

		if (unsent < 0)
			return connection_broke(db, error);
		status = db_wait(PQsocket(db->conn), unsent ? POLLIN | POLLOUT : POLLIN, limit);
		if (status != DB_OK)
			return db_fail(error, status, "the server did not answer in time");
		if (!PQconsumeInput(db->conn))
			return connection_broke(db, error);
	}
	return DB_OK;
}

static void
copy_field(char *to, size_t size, const PGresult *result, int field)
{
	const char *text = PQresultErrorField(result, field);

	snprintf(to, size, "%s", text ? text : "");
}

static DbStatus
server_refused(Db *db, const PGresult *result, DbError *error)
{
	const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);

	if (PQresultErrorField(result, PG_DIAG_SQLSTATE) == NULL)
	{
		db_close(db);
		return db_fail(error, DB_UNREACHABLE, PQresultErrorMessage(result));
	}

	*error = (DbError){.status = DB_REFUSED};
	copy_field(error->sqlstate, sizeof(error->sqlstate), result, PG_DIAG_SQLSTATE);
	copy_field(error->message, sizeof(error->message), result, PG_DIAG_MESSAGE_PRIMARY);
	copy_field(error->detail, sizeof(error->detail), result, PG_DIAG_MESSAGE_DETAIL);
	copy_field(error->hint, sizeof(error->hint), result, PG_DIAG_MESSAGE_HINT);

	/* A deposed primary still calls itself one; it shows by having no quorum. */
	if (db_error_is(error, SQLSTATE_NO_QUORUM) || db_error_is(error, SQLSTATE_ON_STANDBY))
		db_abandon(db);
	else if (severity != NULL && strcmp(severity, "ERROR") != 0)
		db_close(db);
	return DB_REFUSED;
}

DbStatus
db_send(Db *db, const char *sql, int count, const char *const *values, const DbLimit *limit,
		DbError *error)
{
	DbStatus status = db_connect(db, limit, error);

	if (status != DB_OK)
		return status;
	if (!PQsendQueryParams(db->conn, sql, count, NULL, values, NULL, NULL, 0))
	{
		status = connection_broke(db, error);
		db_close(db);
	}
	return status;
}

static bool
is_failure(const PGresult *result)
{
	return result != NULL && PQresultStatus(result) != PGRES_TUPLES_OK &&
		   PQresultStatus(result) != PGRES_COMMAND_OK;
}

/*
 * Reads the statement's results to their end, and leaves the one that counts in
 * db->answer.  The rows arrive before the commit, so an error may follow them.
 */
static DbStatus
read_to_end(Db *db, const DbLimit *limit, DbError *error)
{
	for (;;)
	{
		DbStatus status = await_result(db, limit, error);
		PGresult *next;

		if (status != DB_OK)
			return status;
		next = PQgetResult(db->conn);
		if (next == NULL)
			return DB_OK;
		if (is_failure(db->answer))
			PQclear(next);
		else
		{
			PQclear(db->answer);
			db->answer = next;
		}
	}
}

DbStatus
db_receive(Db *db, const DbLimit *limit, PGresult **result, DbError *error)
{
	DbStatus status = read_to_end(db, limit, error);
	PGresult *answer = db->answer;

	/* An error stands even if the end of the exchange never comes.  Rows do not. */
	*result = NULL;
	if (status != DB_OK && !is_failure(answer))
	{
		if (status == DB_UNREACHABLE)
			db_close(db);
		return status;
	}

	db->answer = NULL;
	if (answer != NULL && !is_failure(answer))
		*result = answer;
	else
	{
		status = server_refused(db, answer, error);
		PQclear(answer);
	}
	if (db->conn != NULL && PQtransactionStatus(db->conn) != PQTRANS_IDLE)
		db_close(db);
	return status;
}

DbStatus
db_query(Db *db, const char *sql, int count, const char *const *values, const DbLimit *limit,
		 PGresult **result, DbError *error)
{
	DbStatus status = db_send(db, sql, count, values, limit, error);

	*result = NULL;
	if (status == DB_OK)
		status = db_receive(db, limit, result, error);
	if (status == DB_TIMED_OUT)
		db_abandon(db);
	else if (status == DB_INTERRUPTED)
		db_close(db);
	return status;
}
