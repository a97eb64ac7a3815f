/*
 * Calls as Lua scripts, with the names in KEYS and the second argument in ARGV[1].  A script
 * returns a positive integer for yes, and 0 for no.
 *
 * Two commands may go with a script, in the same write.  A client that was refused first blocks on
 * the list "released", to which a release pushes.  With replicas, WAIT follows.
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
	int replies_due; /* not counting WAIT's, which brings this to -1 */
	Reply reply;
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
redis_connect(Client *client)
{
	const Options *options = client->options;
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
	client->connection = connection;
	client->socket = context->fd;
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
redis_send(Client *client)
{
	Connection *connection = client->connection;
	int done = 0;

	connection->replies_due = client->refused ? 2 : 1;
	if (client->refused)
		redisAppendCommand(connection->context, "BLPOP released 1");
	append_script(client, connection);
	if (client->options->replicas > 0)
		redisAppendCommand(connection->context, "WAIT %d 0", client->options->replicas);

	while (!done)
	{
		redisBufferWrite(connection->context, &done);
		check(connection->context, NULL);
	}
}

static Reply
redis_receive(Client *client)
{
	Connection *connection = client->connection;
	int end = client->options->replicas > 0 ? -1 : 0;

	redisBufferRead(connection->context);
	while (connection->replies_due > end)
	{
		redisReply *reply = NULL;

		redisGetReplyFromReader(connection->context, (void **) &reply);
		check(connection->context, reply);
		if (!reply)
			return REPLY_INCOMPLETE;
		if (--connection->replies_due == 0)
		{
			connection->reply = reply->integer > 0 ? REPLY_YES : REPLY_NO;
			if (client->call == CALL_ACQUIRE)
				snprintf(client->set->token, sizeof(client->set->token), "%lld", reply->integer);
		}
		freeReplyObject(reply);
	}
	return connection->reply;
}

const Protocol redis_protocol = {redis_connect, redis_send, redis_receive};
