/*
 * Calls as SQL statements, with $1 for the name (an array, in a batch) and $2 for the second
 * argument.  Each is prepared, takes its parameters as text, and is a transaction of its own.
 *
 * On a shared line, a release gets an array of names and one of tokens, and answers for them all.
 * An enqueue gets its requests as JSON, and returns id, state, token and retry_in for each.
 */
#include <err.h>
#include <inttypes.h>
#include <libpq-fe.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

#define REQUEST_BYTES 256
#define ID_FORMAT "%d-%" PRId64

enum
{
	COLUMN_ID,
	COLUMN_STATE,
	COLUMN_TOKEN,
	COLUMN_RETRY_IN
};

typedef struct Connection
{
	PGconn *conn;
	int parameter_counts[CALL_KINDS];
	char *names;
	char *tokens;
} Connection;

static const char *const statement_names[] = {
	[CALL_ACQUIRE] = "acquire",
	[CALL_WORK] = "work",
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
postgres_connect(Line *line)
{
	const Options *options = line->options;
	Connection *connection = allocate(1, sizeof(*connection));
	PGconn *conn = PQconnectdb(options->address);

	if (PQstatus(conn) != CONNECTION_OK)
		errx(EXIT_FAILURE, "%s", PQerrorMessage(conn));
	for (int call = 0; call < CALL_KINDS; call++)
		if (options->calls[call])
			connection->parameter_counts[call] =
				prepare(conn, statement_names[call], options->calls[call]);

	connection->conn = conn;
	connection->names = allocate(options->batch + options->gather, REQUEST_BYTES);
	connection->tokens = allocate(options->gather, REQUEST_BYTES);
	line->connection = connection;
	line->socket = PQsocket(conn);
}

/* The array is whole after each element.  Returns where the next one goes. */
static char *
append_element(char *end, int position, const char *element)
{
	*end++ = position == 0 ? '{' : ',';
	end = stpcpy(end, element);
	stpcpy(end, "}");
	return end;
}

static void
format_batch(const Connection *connection, const Client *client)
{
	char *end = connection->names;

	for (int i = 0; i < client->options->batch; i++)
		end = append_element(end, i, client->set->names[i]);
}

static void
format_releases(const Connection *connection, const Line *line)
{
	char *names = connection->names;
	char *tokens = connection->tokens;

	for (int i = 0; i < line->count; i++)
	{
		names = append_element(names, i, line->callers[i]->set->names[0]);
		tokens = append_element(tokens, i, line->callers[i]->set->token);
	}
}

/* The driver's names and holders need no escapes. */
static void
format_requests(const Connection *connection, const Line *line)
{
	char *end = connection->names;

	for (int i = 0; i < line->count; i++)
	{
		const Client *client = line->callers[i];

		end += snprintf(end, REQUEST_BYTES,
						"%c{\"id\":\"" ID_FORMAT
						"\",\"names\":[\"%s\"],\"holder\":\"%s\",\"ttl\":600}",
						i == 0 ? '[' : ',', client->number, client->operations,
						client->set->names[0], client->holder);
	}
	stpcpy(end, "]");
}

static void
postgres_send(Line *line)
{
	const Options *options = line->options;
	const Connection *connection = line->connection;
	const Client *first = line->callers[0];
	const char *values[] = {connection->names, client_argument(first)};

	if (options->enqueues && line->call == CALL_ACQUIRE)
		format_requests(connection, line);
	else if (options->connections > 0)
	{
		format_releases(connection, line);
		values[1] = connection->tokens;
	}
	else if (options->batch > 1)
		format_batch(connection, first);
	else
		values[0] = first->set->names[0];

	if (!PQsendQueryPrepared(connection->conn, statement_names[line->call],
							 connection->parameter_counts[line->call], values, NULL, NULL, 0))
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

/* A row must be its caller's, and have either a place or a higher token than the caller's last. */
static void
store_row(Client *client, const PGresult *result, int row)
{
	const char *state = PQgetvalue(result, row, COLUMN_STATE);
	const char *token = PQgetvalue(result, row, COLUMN_TOKEN);
	char id[REQUEST_BYTES];

	snprintf(id, sizeof(id), ID_FORMAT, client->number, client->operations);
	if (strcmp(PQgetvalue(result, row, COLUMN_ID), id) != 0)
		errx(EXIT_FAILURE, "request %s got the row of another", id);

	if (strcmp(state, "waiting") == 0)
	{
		client->reply = REPLY_QUEUED;
		client->retry_in = parse_number(PQgetvalue(result, row, COLUMN_RETRY_IN));
		return;
	}
	if (strcmp(state, "granted") != 0 ||
		strtoll(token, NULL, 10) <= strtoll(client->set->token, NULL, 10))
		errx(EXIT_FAILURE, "request %s is %s with token \"%s\", after \"%s\"", id, state, token,
			 client->set->token);
	client->reply = REPLY_YES;
	snprintf(client->set->token, sizeof(client->set->token), "%s", token);
}

static void
store_replies(const Line *line, PGresult *result)
{
	LockSet *set = line->callers[0]->set;
	Reply reply;

	if (line->options->enqueues && line->call == CALL_ACQUIRE)
	{
		if (PQntuples(result) != line->count)
			errx(EXIT_FAILURE, "%d requests got %d rows", line->count, PQntuples(result));
		for (int i = 0; i < line->count; i++)
			store_row(line->callers[i], result, i);
		return;
	}

	reply = succeeded(result) ? REPLY_YES : REPLY_NO;
	for (int i = 0; i < line->count; i++)
		line->callers[i]->reply = reply;
	if (reply == REPLY_YES && line->call == CALL_ACQUIRE)
		snprintf(set->token, sizeof(set->token), "%s", PQgetvalue(result, 0, 0));
}

static bool
postgres_receive(Line *line)
{
	const Connection *connection = line->connection;

	if (!PQconsumeInput(connection->conn))
		errx(EXIT_FAILURE, "%s", PQerrorMessage(connection->conn));

	/* A statement is over, and committed, only when libpq has no further result for it. */
	while (!PQisBusy(connection->conn))
	{
		PGresult *result = PQgetResult(connection->conn);

		if (!result)
			return true;
		store_replies(line, checked(connection->conn, result));
		PQclear(result);
	}
	return false;
}

const Protocol postgres_protocol = {postgres_connect, postgres_send, postgres_receive};
