/*
 * Locks as ephemeral nodes; a set's token holds its node's path.
 *
 * The call "create" takes a free lock in one write.  The call "queue" is ZooKeeper's lock recipe:
 * create a sequential node, list its siblings, and watch the one before it.  A release deletes.
 * The requests of a line's callers are sent without waiting for each other's replies.
 */
#include <err.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <zookeeper/zookeeper.h>

#include "protocol.h"

#define QUEUE "/queue"

/* The library sends pings only from zookeeper_interest(), which is not called after connecting. */
#define SESSION_MILLISECONDS 3600000

typedef struct Connection
{
	zhandle_t *handle;
	bool queues;
	bool has_queue;
} Connection;

static void list_queue(const Client *client);

static void
check(int code)
{
	if (code != ZOK)
		errx(EXIT_FAILURE, "%s", zerror(code));
}

static void
on_queue_created(int code, const char *path, const void *data)
{
	if (code != ZNODEEXISTS)
		check(code);
	((Connection *) data)->has_queue = true;
}

/* A lost connection ends the program: the library would wait a minute before it made another. */
static void
process(zhandle_t *handle, int events)
{
	int code = zookeeper_process(handle, events);

	if (code != ZNOTHING)
		check(code);
}

static void
drive_library(Line *line, zhandle_t *handle)
{
	int interest;
	struct timeval timeout;
	struct pollfd socket;

	check(zookeeper_interest(handle, &line->socket, &interest, &timeout));
	socket = (struct pollfd){line->socket, POLLIN | (interest & ZOOKEEPER_WRITE ? POLLOUT : 0), 0};
	if (poll(&socket, 1, -1) < 0)
		err(EXIT_FAILURE, "poll");
	process(handle, (socket.revents & POLLIN ? ZOOKEEPER_READ : 0) |
						(socket.revents & POLLOUT ? ZOOKEEPER_WRITE : 0));
}

static void
zookeeper_connect(Line *line)
{
	Connection *connection = allocate(1, sizeof(*connection));
	zhandle_t *handle;

	zoo_set_debug_level(ZOO_LOG_LEVEL_ERROR);
	handle = zookeeper_init(line->options->address, NULL, SESSION_MILLISECONDS, NULL, NULL, 0);
	if (!handle)
		err(EXIT_FAILURE, "zookeeper_init");
	zoo_set_servers_resolution_delay(handle, -1);
	while (zoo_state(handle) != ZOO_CONNECTED_STATE)
		drive_library(line, handle);

	check(zoo_acreate(handle, QUEUE, NULL, -1, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT,
					  on_queue_created, connection));
	while (!connection->has_queue)
		drive_library(line, handle);

	connection->handle = handle;
	connection->queues = strcmp(line->options->calls[CALL_ACQUIRE], "queue") == 0;
	line->connection = connection;
}

static void
on_predecessor_changed(zhandle_t *handle, int type, int state, const char *path, void *data)
{
	list_queue(data);
}

static void
on_predecessor_read(int code, const char *value, int length, const struct Stat *stat,
					const void *data)
{
	if (code == ZNONODE)
		list_queue(data);
	else
		check(code);
}

static void
on_queue_listed(int code, const struct String_vector *children, const void *data)
{
	Client *client = (Client *) data;
	const Connection *connection = client->line->connection;
	const char *own = client->set->token + strlen(QUEUE "/");
	const char *predecessor = "";
	char path[sizeof(client->set->token)];

	check(code);
	for (int i = 0; i < children->count; i++)
		if (strcmp(children->data[i], own) < 0 && strcmp(children->data[i], predecessor) > 0)
			predecessor = children->data[i];
	if (predecessor[0] == '\0')
	{
		client->reply = REPLY_YES;
		return;
	}
	snprintf(path, sizeof(path), QUEUE "/%s", predecessor);
	check(zoo_awget(connection->handle, path, on_predecessor_changed, client, on_predecessor_read,
					client));
}

static void
list_queue(const Client *client)
{
	const Connection *connection = client->line->connection;

	check(zoo_aget_children(connection->handle, QUEUE, 0, on_queue_listed, client));
}

static void
on_created(int code, const char *path, const void *data)
{
	Client *client = (Client *) data;
	const Connection *connection = client->line->connection;

	check(code);
	snprintf(client->set->token, sizeof(client->set->token), "%s", path);
	if (!connection->queues)
		client->reply = REPLY_YES;
}

static void
on_deleted(int code, const void *data)
{
	check(code);
	((Client *) data)->reply = REPLY_YES;
}

static void
send_request(Client *client)
{
	const Connection *connection = client->line->connection;
	char path[sizeof(client->set->token)];

	if (client->call == CALL_RELEASE)
	{
		check(zoo_adelete(connection->handle, client->set->token, -1, on_deleted, client));
		return;
	}
	snprintf(path, sizeof(path), "%s/%s", connection->queues ? QUEUE : "", client->set->names[0]);
	check(zoo_acreate(connection->handle, path, client->holder, HOLDER_BYTES, &ZOO_OPEN_ACL_UNSAFE,
					  connection->queues ? ZOO_EPHEMERAL_SEQUENTIAL : ZOO_EPHEMERAL, on_created,
					  client));

	/* A session's requests are served in order, so this need not wait for the reply. */
	if (connection->queues)
		list_queue(client);
}

static void
zookeeper_send(Line *line)
{
	for (int i = 0; i < line->count; i++)
		send_request(line->callers[i]);
}

/* Replies come in the order of the requests. */
static bool
zookeeper_receive(Line *line)
{
	const Connection *connection = line->connection;

	process(connection->handle, ZOOKEEPER_READ);
	return line->callers[line->count - 1]->reply != REPLY_INCOMPLETE;
}

const Protocol zookeeper_protocol = {zookeeper_connect, zookeeper_send, zookeeper_receive};
