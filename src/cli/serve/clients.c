/*
 * clients.c
 *		The open HTTP connections, and their deadlines.
 *
 * libmicrohttpd's own timeout starts again with every byte, so a client that
 * drips could keep a connection for ever. Here a whole request has a deadline.
 *
 * To cut a connection is to shut its socket down; its thread then ends it.
 * libmicrohttpd calls client_close() before it closes the socket, so under the
 * mutex a listed socket is never another connection's.
 */
#include "cli/serve/clients.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "cli/common/system.h"

struct Client
{
	Client *next; /* in the list of those not cut */
	int socket;
	ClientPhase phase;
	Millis deadline;
	bool cut;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Client *clients;
static int client_count;
static int client_limit;
static Millis client_timeout;

void
clients_init(int limit, Millis timeout)
{
	client_limit = limit;
	client_timeout = timeout;
}

static void
unlist(const Client *client)
{
	for (Client **link = &clients; *link != NULL; link = &(*link)->next)
	{
		if (*link == client)
		{
			*link = client->next;
			client_count--;
			return;
		}
	}
}

static void
cut(Client *client)
{
	shutdown(client->socket, SHUT_RDWR);
	client->cut = true;
	unlist(client);
}

/* Idle connections must not keep a holder from renewing. */
static void
make_room(void)
{
	Client *oldest = NULL;

	for (Client *client = clients; client != NULL; client = client->next)
	{
		if (client->phase != CLIENT_SERVED &&
			(oldest == NULL || client->deadline <= oldest->deadline))
			oldest = client;
	}
	if (oldest != NULL)
		cut(oldest);
}

Client *
client_open(int socket)
{
	Client *client = allocated(calloc(1, sizeof(Client)));

	client->socket = socket;
	client->phase = CLIENT_IDLE;
	client->deadline = clock_now() + client_timeout;

	pthread_mutex_lock(&mutex);
	if (client_count >= client_limit)
		make_room();
	client->next = clients;
	clients = client;
	client_count++;
	pthread_mutex_unlock(&mutex);
	return client;
}

void
client_close(Client *client)
{
	pthread_mutex_lock(&mutex);
	unlist(client);
	pthread_mutex_unlock(&mutex);
	free(client);
}

bool
client_enter(Client *client, ClientPhase phase)
{
	bool open;

	pthread_mutex_lock(&mutex);
	client->phase = phase;
	if (phase == CLIENT_SERVED)
		client->deadline = NEVER;
	else if (phase != CLIENT_UPLOADING)
		client->deadline = clock_now() + client_timeout;
	open = !client->cut;
	pthread_mutex_unlock(&mutex);
	return open;
}

int
clients_count(void)
{
	int count;

	pthread_mutex_lock(&mutex);
	count = client_count;
	pthread_mutex_unlock(&mutex);
	return count;
}

int
clients_cut_overdue(bool idle_too)
{
	Millis now = clock_now();
	int left;

	pthread_mutex_lock(&mutex);
	for (Client *client = clients; client != NULL; client = client->next)
	{
		if (client->deadline <= now || (idle_too && client->phase == CLIENT_IDLE))
			cut(client);
	}
	left = client_count;
	pthread_mutex_unlock(&mutex);
	return left;
}
