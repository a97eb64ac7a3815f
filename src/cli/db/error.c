/* What an error means for the caller, and how to tell the user. */
#include <stdlib.h>
#include <string.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/db/internal.h"

#define SQLSTATE_NO_SCHEMA "3F000"
#define SQLSTATE_NO_TABLE "42P01"
#define SQLSTATE_NO_FUNCTION "42883"
#define SQLSTATE_TRANSACTION_TIMEOUT "25P04"

DbStatus
db_fail(DbError *error, DbStatus status, const char *text)
{
	size_t length = 0;

	memset(error, 0, sizeof(*error));
	error->status = status;

	/* libpq writes several indented lines; a log wants one. */
	while (*text != '\0' && length + 2 < sizeof(error->message))
	{
		size_t gap = strspn(text, "\n\t");

		if (gap == 0)
			error->message[length++] = *text++;
		else if (*(text += gap) != '\0' && length > 0)
		{
			if (strchr(".?:", error->message[length - 1]) == NULL)
				error->message[length++] = '.';
			error->message[length++] = ' ';
		}
	}
	return status;
}

/* Two characters stand for their whole class. */
bool
db_error_is(const DbError *error, const char *sqlstate)
{
	return strncmp(error->sqlstate, sqlstate, strlen(sqlstate)) == 0;
}

bool
db_error_is_transient(const DbError *error)
{
	static const char *const transient[] = {
		SQLSTATE_NO_QUORUM,
		SQLSTATE_NO_KEEPER,
		SQLSTATE_ON_STANDBY,
		SQLSTATE_TRANSACTION_TIMEOUT,
		"08", /* connection trouble, as a pooler reports it */
		"40", /* rolled back */
		"53", /* out of resources */
		"57", /* cancelled, or shutting down */
	};

	for (size_t i = 0; i < COUNT_OF(transient); i++)
		if (db_error_is(error, transient[i]))
			return true;
	return error->status != DB_REFUSED && !error->is_final;
}

bool
db_error_is_missing_object(const DbError *error)
{
	return db_error_is(error, SQLSTATE_NO_SCHEMA) || db_error_is(error, SQLSTATE_NO_TABLE) ||
		   db_error_is(error, SQLSTATE_NO_FUNCTION);
}

/* The server names the object only in its message.  No function of ours is overloaded. */
static void
suggest_grant(PGconn *conn, const char *refusal)
{
	static const struct
	{
		const char *refusal;
		const char *privilege;
	} grants[] = {
		{"permission denied for schema ", "USAGE ON SCHEMA "},
		{"permission denied for function ", "EXECUTE ON FUNCTION lockfence."},
		{"permission denied for view ", "SELECT ON lockfence."},
	};
	char *role = PQescapeIdentifier(conn, PQuser(conn), strlen(PQuser(conn)));

	for (size_t i = 0; role != NULL && i < COUNT_OF(grants); i++)
	{
		size_t length = strlen(grants[i].refusal);

		if (strncmp(refusal, grants[i].refusal, length) == 0)
			message("a superuser can allow it with: GRANT %s%s TO %s;", grants[i].privilege,
					refusal + length, role);
	}
	PQfreemem(role);
}

static void
suggest_fix(PGconn *conn, const DbError *error)
{
	if (db_error_is_missing_object(error))
		message("a superuser can set up database \"%s\" with: CREATE EXTENSION lockfence;",
				PQdb(conn));
	else if (db_error_is(error, SQLSTATE_NOT_ALLOWED))
		suggest_grant(conn, error->message);
}

static bool
is_token_refused_by_pooler(const DbError *error)
{
	const char *options = getenv("PGOPTIONS");

	return strstr(error->message, "unsupported startup parameter") != NULL && options != NULL &&
		   strstr(options, "lockfence.token") != NULL;
}

int
db_error_report(const Db *db, const DbError *error)
{
	message("%s%s%s", error->message, *error->detail ? ": " : "", error->detail);
	if (*error->hint != '\0')
		message("%s", error->hint);
	if (db->conn != NULL)
		suggest_fix(db->conn, error);
	if (is_token_refused_by_pooler(error))
		message("PgBouncer does not take the token that --pgoptions has put in PGOPTIONS: leave "
				"that option out, and call lockfence.use_token in each transaction");
	return db_error_is(error, SQLSTATE_CLASS_BAD_VALUE) ? EXIT_USAGE : EXIT_NO_DATABASE;
}
