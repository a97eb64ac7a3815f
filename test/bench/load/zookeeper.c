/*
 * Locks as ephemeral nodes; a set's token holds its node's path.
 *
 * The call "create" takes a free lock in one write.  The call "queue" is ZooKeeper's lock recipe:
 * create a sequential node, list its siblings, and watch the one before it.  A release deletes.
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
	Reply reply;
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
	((Connection *) data)->reply = REPLY_YES;
}

static void
drive_library(Client *client, zhandle_t *handle)
{
	int interest;
	struct timeval timeout;
	struct pollfd socket;

	check(zookeeper_interest(handle, &client->socket, &interest, &timeout));
	socket =
		(struct pollfd){client->socket, POLLIN | (interest & ZOOKEEPER_WRITE ? POLLOUT : 0), 0};
	if (poll(&socket, 1, -1) < 0)
		err(EXIT_FAILURE, "poll");
	zookeeper_process(handle, (socket.revents & POLLIN ? ZOOKEEPER_READ : 0) |
								  (socket.revents & POLLOUT ? ZOOKEEPER_WRITE : 0));
}

static void
zookeeper_connect(Client *client)
{
	Connection *connection = allocate(1, sizeof(*connection));
	zhandle_t *handle;

	zoo_set_debug_level(ZOO_LOG_LEVEL_ERROR);
	handle = zookeeper_init(client->options->address, NULL, SESSION_MILLISECONDS, NULL, NULL, 0);
	if (!handle)
		err(EXIT_FAILURE, "zookeeper_init");
	zoo_set_servers_resolution_delay(handle, -1);
	while (zoo_state(handle) != ZOO_CONNECTED_STATE)
		drive_library(client, handle);

	check(zoo_acreate(handle, QUEUE, NULL, -1, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT,
					  on_queue_created, connection));
	while (connection->reply == REPLY_INCOMPLETE)
		drive_library(client, handle);

	connection->handle = handle;
	connection->queues = strcmp(client->options->calls[CALL_ACQUIRE], "queue") == 0;
	client->connection = connection;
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
	const Client *client = data;
	Connection *connection = client->connection;
	const char *own = client->set->token + strlen(QUEUE "/");
	const char *predecessor = "";
	char path[sizeof(client->set->token)];

	check(code);
	for (int i = 0; i < children->count; i++)
		if (strcmp(children->data[i], own) < 0 && strcmp(children->data[i], predecessor) > 0)
			predecessor = children->data[i];
	if (predecessor[0] == '\0')
	{
		connection->reply = REPLY_YES;
		return;
	}
	snprintf(path, sizeof(path), QUEUE "/%s", predecessor);
	check(zoo_awget(connection->handle, path, on_predecessor_changed, (void *) client,
					on_predecessor_read, client));
}

static void
list_queue(const Client *client)
{
	const Connection *connection = client->connection;

	check(zoo_aget_children(connection->handle, QUEUE, 0, on_queue_listed, client));
}

static void
on_created(int code, const char *path, const void *data)
{
	const Client *client = data;
	Connection *connection = client->connection;

	check(code);
	snprintf(client->set->token, sizeof(client->set->token), "%s", path);
	if (!connection->queues)
		connection->reply = REPLY_YES;
}

static void
on_deleted(int code, const void *data)
{
	check(code);
	((Connection *) data)->reply = REPLY_YES;
}

static void
zookeeper_send(Client *client)
{
	Connection *connection = client->connection;
	char path[sizeof(client->set->token)];

	connection->reply = REPLY_INCOMPLETE;
	if (client->call == CALL_RELEASE)
	{
		check(zoo_adelete(connection->handle, client->set->token, -1, on_deleted, connection));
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

static Reply
zookeeper_receive(Client *client)
{
	const Connection *connection = client->connection;
	int code = zookeeper_process(connection->handle, ZOOKEEPER_READ);

	if (code != ZNOTHING)
		check(code);
	return connection->reply;
}

const Protocol zookeeper_protocol = {zookeeper_connect, zookeeper_send, zookeeper_receive};
