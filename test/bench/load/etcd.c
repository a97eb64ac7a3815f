/*
 * Locks as keys with the lease of the line's session.  A token is the revision that made the key.
 *
 * The call "create" puts a set's keys in one transaction, if none exists.  A release deletes them,
 * if each still has the token.  A line's callers go in one request, as nested transactions which
 * succeed or fail apart.  The call to repeat is a keep-alive, which renews all of a session's
 * locks.
 *
 * The call "queue" is the mutex of etcd's concurrency package: put a key of one's own, and watch
 * the one made before it.  That package watches from a past revision, and the server attends to
 * such watches only every 100 ms.  So this watches from now, and then reads the queue again.
 *
 * The call "lock" has the server's lock service run that package.  The token then holds the key.
 *
 * The field numbers are those of etcd's rpc.proto, kv.proto and v3lock.proto.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "grpc.h"
#include "protocol.h"

#define LEASE_SECONDS 600
#define KEEP_ALIVE_SECONDS (LEASE_SECONDS / 3.0)

#define QUEUE "queue/"
#define QUEUE_END "queue0"

/* clang-format off */
enum { REPLY_HEADER = 1, HEADER_REVISION = 3 };
enum { GRANT_TTL = 1, KEEP_ALIVE_ID = 1, LEASE_REPLY_ID = 2, LEASE_REPLY_TTL = 3 };
enum { TXN_COMPARE = 1, TXN_SUCCESS = 2, TXN_REPLY_SUCCEEDED = 2, TXN_REPLY_RESPONSES = 3 };
enum { COMPARE_TARGET = 2, COMPARE_KEY = 3, COMPARE_CREATE_REVISION = 5, TARGET_CREATE = 1 };
enum { OP_RANGE = 1, OP_PUT = 2, OP_DELETE = 3, OP_TXN = 4 };
enum { KEY = 1, PUT_VALUE = 2, PUT_LEASE = 3, KV_CREATE_REVISION = 2 };
enum { RANGE_END = 2, RANGE_LIMIT = 3, RANGE_SORT_ORDER = 5, RANGE_SORT_TARGET = 6,
	   RANGE_MAX_CREATE_REVISION = 13, RANGE_REPLY_KVS = 2, SORT_DESCEND = 2, SORT_BY_CREATE = 2 };
enum { WATCH_CREATE = 1, WATCH_CANCEL = 2, CREATE_WATCH_ID = 7, CANCEL_WATCH_ID = 1,
	   WATCH_REPLY_ID = 2, WATCH_REPLY_CREATED = 3, WATCH_REPLY_EVENTS = 11 };
enum { LOCK_NAME = 1, LOCK_LEASE = 2, LOCK_REPLY_KEY = 2 };
/* clang-format on */

typedef struct Connection
{
	Channel channel;
	Method grant, keep_alive, txn, range, watch, lock, unlock;
	Buffer request;
	uint64_t lease;
	double kept_alive_at;
	bool uses_service;

	/* For "queue". */
	bool queues;
	Name own_key;
	uint64_t watches;	   /* how many it has made, which is the last one's id */
	uint64_t watched;	   /* the revision that made the watched key; 0 for none */
	bool is_reading;	   /* a read of the queue is under way */
	bool read_is_outdated; /* that read may be older than the watch's last word */
} Connection;

static uint64_t
token_of(const Client *client)
{
	return strtoull(client->set->token, NULL, 10);
}

static void
call(Connection *connection, Method *method)
{
	grpc_call(&connection->channel, method, &connection->request);
}

static void
on_granted(void *owner, Bytes reply)
{
	Connection *connection = ((Line *) owner)->connection;

	connection->lease = get_number(reply, LEASE_REPLY_ID);
	connection->kept_alive_at = monotonic_now();
	snprintf(connection->own_key, sizeof(Name), QUEUE "%" PRIx64, connection->lease);
}

static void
on_kept_alive(void *owner, Bytes reply)
{
	const Line *line = owner;

	if (get_number(reply, LEASE_REPLY_TTL) != LEASE_SECONDS)
		errx(EXIT_FAILURE, "the lease was not renewed");
	if (line->call == CALL_REPEAT)
		line->callers[0]->reply = REPLY_YES;
}

/* Asks for the newest two keys up to that revision (0 for any): the waiter's, and the one before.
 */
static void
put_queue_range(Buffer *request, uint64_t revision)
{
	put_text(request, KEY, QUEUE);
	put_text(request, RANGE_END, QUEUE_END);
	put_number(request, RANGE_LIMIT, 2);
	put_number(request, RANGE_SORT_ORDER, SORT_DESCEND);
	put_number(request, RANGE_SORT_TARGET, SORT_BY_CREATE);
	put_number(request, RANGE_MAX_CREATE_REVISION, revision);
}

static void
read_queue(const Line *line)
{
	Connection *connection = line->connection;

	connection->read_is_outdated = connection->is_reading;
	if (connection->is_reading)
		return;
	connection->is_reading = true;
	put_queue_range(&connection->request, token_of(line->callers[0]));
	call(connection, &connection->range);
}

/* Watches that key in place of any other.  It may be absent. */
static void
watch(Connection *connection, Bytes key_value)
{
	Buffer *request = &connection->request;
	Bytes key = get_bytes(key_value, KEY);
	Name name;
	size_t start;

	if (connection->watched != 0)
	{
		start = open_message(request, WATCH_CANCEL);
		put_number(request, CANCEL_WATCH_ID, connection->watches);
		close_message(request, start);
		call(connection, &connection->watch);
	}
	connection->watched = get_number(key_value, KV_CREATE_REVISION);
	if (connection->watched == 0)
		return;

	snprintf(name, sizeof(name), "%.*s", (int) key.length, key.data);
	start = open_message(request, WATCH_CREATE);
	put_text(request, KEY, name);
	put_number(request, CREATE_WATCH_ID, ++connection->watches);
	close_message(request, start);
	call(connection, &connection->watch);
}

static void
on_queue_read(void *owner, Bytes reply)
{
	const Line *line = owner;
	Connection *connection = line->connection;
	Client *client = line->callers[0];
	Bytes own = take_bytes(&reply, RANGE_REPLY_KVS);
	Bytes predecessor = take_bytes(&reply, RANGE_REPLY_KVS);

	if (get_number(own, KV_CREATE_REVISION) != token_of(client))
		errx(EXIT_FAILURE, "a waiter's key is gone");
	connection->is_reading = false;
	if (get_number(predecessor, KV_CREATE_REVISION) != connection->watched)
		watch(connection, predecessor);
	else if (predecessor.data && connection->read_is_outdated)
		read_queue(line);
	if (!predecessor.data)
		client->reply = REPLY_YES;
}

static void
on_watched(void *owner, Bytes reply)
{
	const Line *line = owner;
	const Connection *connection = line->connection;

	if (connection->watched != 0 && get_number(reply, WATCH_REPLY_ID) == connection->watches &&
		(get_number(reply, WATCH_REPLY_CREATED) || get_bytes(reply, WATCH_REPLY_EVENTS).data))
		read_queue(line);
}

static void
store_reply(Client *client, Bytes txn, uint64_t revision)
{
	const Connection *connection = client->line->connection;

	if (!get_number(txn, TXN_REPLY_SUCCEEDED))
		errx(EXIT_FAILURE, "this had no effect: %s", client->options->calls[client->call]);
	if (client->call == CALL_ACQUIRE)
		snprintf(client->set->token, sizeof(client->set->token), "%" PRIu64, revision);

	if (client->call == CALL_ACQUIRE && connection->queues)
	{
		take_bytes(&txn, TXN_REPLY_RESPONSES);
		on_queue_read(client->line, get_bytes(get_bytes(txn, TXN_REPLY_RESPONSES), OP_RANGE));
	}
	else
		client->reply = REPLY_YES;
}

static void
on_committed(void *owner, Bytes reply)
{
	const Line *line = owner;
	uint64_t revision = get_number(get_bytes(reply, REPLY_HEADER), HEADER_REVISION);

	for (int i = 0; i < line->count; i++)
	{
		Bytes txn = reply;

		if (line->count > 1)
			txn = get_bytes(take_bytes(&reply, TXN_REPLY_RESPONSES), OP_TXN);
		store_reply(line->callers[i], txn, revision);
	}
}

static void
on_locked(void *owner, Bytes reply)
{
	Client *client = ((Line *) owner)->callers[0];
	Bytes key = get_bytes(reply, LOCK_REPLY_KEY);

	snprintf(client->set->token, sizeof(client->set->token), "%.*s", (int) key.length, key.data);
	client->reply = REPLY_YES;
}

static void
on_unlocked(void *owner, Bytes reply)
{
	((Line *) owner)->callers[0]->reply = REPLY_YES;
}

static void
etcd_connect(Line *line)
{
	Connection *connection = allocate(1, sizeof(*connection));

	*connection = (Connection){
		.grant = {"/etcdserverpb.Lease/LeaseGrant", on_granted},
		.keep_alive = {"/etcdserverpb.Lease/LeaseKeepAlive", on_kept_alive, .streams = true},
		.txn = {"/etcdserverpb.KV/Txn", on_committed},
		.range = {"/etcdserverpb.KV/Range", on_queue_read},
		.watch = {"/etcdserverpb.Watch/Watch", on_watched, .streams = true},
		.lock = {"/v3lockpb.Lock/Lock", on_locked},
		.unlock = {"/v3lockpb.Lock/Unlock", on_unlocked},
		.uses_service = strcmp(line->options->calls[CALL_ACQUIRE], "lock") == 0,
		.queues = strcmp(line->options->calls[CALL_ACQUIRE], "queue") == 0,
	};
	grpc_connect(&connection->channel, (int) parse_number(line->options->address), line);
	line->connection = connection;
	line->socket = connection->channel.socket;

	put_number(&connection->request, GRANT_TTL, LEASE_SECONDS);
	call(connection, &connection->grant);
	grpc_flush(&connection->channel);
	while (connection->lease == 0)
		grpc_read(&connection->channel);
}

/* A key that does not exist counts as made at revision 0. */
static void
put_guarded_change(Connection *connection, const Client *client, const char *key)
{
	Buffer *request = &connection->request;
	bool acquires = client->call == CALL_ACQUIRE;
	size_t start = open_message(request, TXN_COMPARE);
	size_t change;

	put_number(request, COMPARE_TARGET, TARGET_CREATE);
	put_text(request, COMPARE_KEY, key);
	put_number(request, COMPARE_CREATE_REVISION, acquires ? 0 : token_of(client));
	close_message(request, start);

	start = open_message(request, TXN_SUCCESS);
	change = open_message(request, acquires ? OP_PUT : OP_DELETE);
	put_text(request, KEY, key);
	if (acquires)
	{
		put_text(request, PUT_VALUE, client->holder);
		put_number(request, PUT_LEASE, connection->lease);
	}
	close_message(request, change);
	close_message(request, start);
}

static void
put_txn(Connection *connection, const Client *client)
{
	Buffer *request = &connection->request;

	for (int i = 0; i < client->options->batch; i++)
		put_guarded_change(connection, client,
						   connection->queues ? connection->own_key : client->set->names[i]);
	if (connection->queues && client->call == CALL_ACQUIRE)
	{
		size_t start = open_message(request, TXN_SUCCESS);
		size_t range = open_message(request, OP_RANGE);

		put_queue_range(request, 0);
		close_message(request, range);
		close_message(request, start);
	}
}

static void
put_nested_txn(Connection *connection, const Client *client)
{
	size_t start = open_message(&connection->request, TXN_SUCCESS);
	size_t txn = open_message(&connection->request, OP_TXN);

	put_txn(connection, client);
	close_message(&connection->request, txn);
	close_message(&connection->request, start);
}

static void
call_service(Connection *connection, const Client *client)
{
	if (client->call == CALL_ACQUIRE)
	{
		put_text(&connection->request, LOCK_NAME, client->set->names[0]);
		put_number(&connection->request, LOCK_LEASE, connection->lease);
		call(connection, &connection->lock);
		return;
	}
	put_text(&connection->request, KEY, client->set->token);
	call(connection, &connection->unlock);
}

static void
etcd_send(Line *line)
{
	Connection *connection = line->connection;
	double now = monotonic_now();

	if (line->call == CALL_REPEAT || now > connection->kept_alive_at + KEEP_ALIVE_SECONDS)
	{
		connection->kept_alive_at = now;
		put_number(&connection->request, KEEP_ALIVE_ID, connection->lease);
		call(connection, &connection->keep_alive);
	}
	if (connection->uses_service)
		call_service(connection, line->callers[0]);
	else if (line->call != CALL_REPEAT)
	{
		for (int i = 0; i < line->count; i++)
			(line->count > 1 ? put_nested_txn : put_txn)(connection, line->callers[i]);
		call(connection, &connection->txn);
	}
	grpc_flush(&connection->channel);
}

/* One reply answers all the callers. */
static bool
etcd_receive(Line *line)
{
	Connection *connection = line->connection;

	grpc_read(&connection->channel);
	return line->callers[0]->reply != REPLY_INCOMPLETE;
}

const Protocol etcd_protocol = {etcd_connect, etcd_send, etcd_receive};
