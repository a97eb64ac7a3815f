/*
 * Calls as Lua scripts, with the names in KEYS and the second argument in ARGV[1].  A script
 * returns a positive integer for yes, and 0 for no.
 *
 * The scripts of a line's callers go in one write, as a pipeline, and two other commands may go
 * with them.  A client that was refused first blocks on the list "released", to which a release
 * pushes.  With replicas, one WAIT follows all the scripts.
 */
#include <err.h>
#include <hiredis/hiredis.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

#define SHA_BYTES 40
#define FIRST_KEY 3

typedef struct Connection
{
	redisContext *context;
	char scripts[CALL_KINDS][SHA_BYTES + 1];
	const char **arguments;
	int position; /* of the next reply: -1 for BLPOP, then the callers, then WAIT */
} Connection;

static void
check(const redisContext *context, const redisReply *reply)
{
	if (context->err)
		errx(EXIT_FAILURE, "%s", context->errstr);
	if (reply && reply->type == REDIS_REPLY_ERROR)
		errx(EXIT_FAILURE, "%s", reply->str);
}

static void
redis_connect(Line *line)
{
	const Options *options = line->options;
	Connection *connection = allocate(1, sizeof(*connection));
	redisContext *context = redisConnect("127.0.0.1", (int) parse_number(options->address));

	check(context, NULL);
	for (int call = 0; call < CALL_KINDS; call++)
	{
		redisReply *reply;

		if (!options->calls[call])
			continue;
		reply = redisCommand(context, "SCRIPT LOAD %s", options->calls[call]);
		check(context, reply);
		memcpy(connection->scripts[call], reply->str, SHA_BYTES);
		freeReplyObject(reply);
	}
	connection->context = context;
	connection->arguments = allocate(FIRST_KEY + options->batch + 1, sizeof(char *));
	line->connection = connection;
	line->socket = context->fd;
}

static void
append_script(const Client *client, Connection *connection)
{
	int batch = client->options->batch;
	const char **arguments = connection->arguments;
	char key_count[16];

	snprintf(key_count, sizeof(key_count), "%d", batch);
	arguments[0] = "EVALSHA";
	arguments[1] = connection->scripts[client->call];
	arguments[2] = key_count;
	for (int i = 0; i < batch; i++)
		arguments[FIRST_KEY + i] = client->set->names[i];
	arguments[FIRST_KEY + batch] = client_argument(client);
	redisAppendCommandArgv(connection->context, FIRST_KEY + batch + 1, arguments, NULL);
}

static void
redis_send(Line *line)
{
	Connection *connection = line->connection;
	bool blocks = line->callers[0]->refused;
	int done = 0;

	connection->position = blocks ? -1 : 0;
	if (blocks)
		redisAppendCommand(connection->context, "BLPOP released 1");
	for (int i = 0; i < line->count; i++)
		append_script(line->callers[i], connection);
	if (line->options->replicas > 0)
		redisAppendCommand(connection->context, "WAIT %d 0", line->options->replicas);

	while (!done)
	{
		redisBufferWrite(connection->context, &done);
		check(connection->context, NULL);
	}
}

static void
store_reply(Client *client, long long value)
{
	client->reply = value > 0 ? REPLY_YES : REPLY_NO;
	if (client->call == CALL_ACQUIRE)
		snprintf(client->set->token, sizeof(client->set->token), "%lld", value);
}

static bool
redis_receive(Line *line)
{
	Connection *connection = line->connection;
	int end = line->count + (line->options->replicas > 0 ? 1 : 0);

	redisBufferRead(connection->context);
	for (; connection->position < end; connection->position++)
	{
		redisReply *reply = NULL;

		redisGetReplyFromReader(connection->context, (void **) &reply);
		check(connection->context, reply);
		if (!reply)
			return false;
		if (connection->position >= 0 && connection->position < line->count)
			store_reply(line->callers[connection->position], reply->integer);
		freeReplyObject(reply);
	}
	return true;
}

const Protocol redis_protocol = {redis_connect, redis_send, redis_receive};
