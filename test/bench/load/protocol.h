/* How a line speaks to one kind of server.  Any failure ends the program. */
#ifndef LOAD_PROTOCOL_H
#define LOAD_PROTOCOL_H

#include "line.h"

typedef struct Protocol
{
	/* Sets line->connection and line->socket. */
	void (*connect)(Line *line);

	/* Sends line->call for the set of each caller. */
	void (*send)(Line *line);

	/*
	 * Called when the socket is readable.  Stores each caller's reply, and a grant's token in its
	 * set.  True when the round trip is over.
	 */
	bool (*receive)(Line *line);
} Protocol;

extern const Protocol postgres_protocol;
extern const Protocol etcd_protocol;
extern const Protocol redis_protocol;
extern const Protocol zookeeper_protocol;

#endif
