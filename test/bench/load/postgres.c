/*
 * Calls as SQL statements, with $1 for the name (an array, in a batch) and $2 for the second
 * argument.  Each is prepared, takes its parameters as text, and is a transaction of its own.
 */
#include <err.h>
#include <libpq-fe.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

typedef struct Connection
{
	PGconn *conn;
	int parameter_counts[CALL_KINDS];
	char *array;
	Reply reply;
} Connection;

static const char *const statement_names[] = {
	[CALL_ACQUIRE] = "acquire",
	[CALL_RELEASE] = "release",
	[CALL_REPEAT] = "repeat",
};

static PGresult *
checked(PGconn *conn, PGresult *result)
{
	if (PQresultStatus(result) != PGRES_TUPLES_OK && PQresultStatus(result) != PGRES_COMMAND_OK)
		errx(EXIT_FAILURE, "%s", PQerrorMessage(conn));
	return result;
}

/* Returns the number of parameters. */
static int
prepare(PGconn *conn, const char *name, const char *sql)
{
	PGresult *description;
	int parameters;

	PQclear(checked(conn, PQprepare(conn, name, sql, 0, NULL)));
	description = checked(conn, PQdescribePrepared(conn, name));
	parameters = PQnparams(description);
	PQclear(description);
	if (parameters > 2)
		errx(EXIT_FAILURE, "more than two parameters in: %s", sql);
	return parameters;
}

static void
postgres_connect(Client *client)
{
	const Options *options = client->options;
	Connection *connection = allocate(1, sizeof(*connection));
	PGconn *conn = PQconnectdb(options->address);

	if (PQstatus(conn) != CONNECTION_OK)
		errx(EXIT_FAILURE, "%s", PQerrorMessage(conn));
	for (int call = 0; call < CALL_KINDS; call++)
		if (options->calls[call])
			connection->parameter_counts[call] =
				prepare(conn, statement_names[call], options->calls[call]);

	connection->conn = conn;
	connection->array = allocate(options->batch + 1, sizeof(Name));
	client->connection = connection;
	client->socket = PQsocket(conn);
}

static const char *
format_array(char *array, Name *names, int count)
{
	char *end = array;

	for (int i = 0; i < count; i++)
	{
		*end++ = i == 0 ? '{' : ',';
		end = stpcpy(end, names[i]);
	}
	stpcpy(end, "}");
	return array;
}

static void
postgres_send(Client *client)
{
	Connection *connection = client->connection;
	int batch = client->options->batch;
	Name *names = client->set->names;
	const char *values[] = {batch > 1 ? format_array(connection->array, names, batch) : names[0],
							client_argument(client)};

	if (!PQsendQueryPrepared(connection->conn, statement_names[client->call],
							 connection->parameter_counts[client->call], values, NULL, NULL, 0))
		errx(EXIT_FAILURE, "%s", PQerrorMessage(connection->conn));
}

static bool
succeeded(PGresult *result)
{
	if (PQresultStatus(result) == PGRES_COMMAND_OK)
		return strtol(PQcmdTuples(result), NULL, 10) > 0;
	return PQntuples(result) == 1 && !PQgetisnull(result, 0, 0) &&
		   strcmp(PQgetvalue(result, 0, 0), "f") != 0;
}

static Reply
postgres_receive(Client *client)
{
	Connection *connection = client->connection;

	if (!PQconsumeInput(connection->conn))
		errx(EXIT_FAILURE, "%s", PQerrorMessage(connection->conn));

	/* A statement is over, and committed, only when libpq has no further result for it. */
	while (!PQisBusy(connection->conn))
	{
		PGresult *result = PQgetResult(connection->conn);

		if (!result)
			return connection->reply;
		connection->reply = succeeded(checked(connection->conn, result)) ? REPLY_YES : REPLY_NO;
		if (connection->reply == REPLY_YES && client->call == CALL_ACQUIRE)
			snprintf(client->set->token, sizeof(client->set->token), "%s",
					 PQgetvalue(result, 0, 0));
		PQclear(result);
	}
	return REPLY_INCOMPLETE;
}

const Protocol postgres_protocol = {postgres_connect, postgres_send, postgres_receive};
