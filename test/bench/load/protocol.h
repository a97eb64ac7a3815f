/* How a client speaks to one kind of server.  Any failure ends the program. */
#ifndef LOAD_PROTOCOL_H
#define LOAD_PROTOCOL_H

#include "client.h"

typedef enum Reply
{
	REPLY_INCOMPLETE,
	REPLY_NO,
	REPLY_YES
} Reply;

typedef struct Protocol
{
	/* Sets client->connection and client->socket. */
	void (*connect)(Client *client);

	/* Sends client->call for client->set. */
	void (*send)(Client *client);

	/* Called when the socket is readable.  Stores a grant's token in client->set. */
	Reply (*receive)(Client *client);
} Protocol;

extern const Protocol postgres_protocol;
extern const Protocol redis_protocol;
extern const Protocol zookeeper_protocol;

#endif
