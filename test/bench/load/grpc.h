/* A gRPC connection to a port on loopback, without TLS.  Any failure ends the program. */
#ifndef LOAD_GRPC_H
#define LOAD_GRPC_H

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

#include "protobuf.h"

typedef struct Channel
{
	nghttp2_session *session;
	int socket;
	void *owner; /* given to the methods' handlers */
	Buffer output;
} Channel;

/* The use of one method on a channel.  The caller sets the first three fields. */
typedef struct Method
{
	const char *path;
	void (*on_reply)(void *owner, Bytes reply);
	bool streams; /* all requests go on one stream, where otherwise each has its own */

	int32_t stream;
	Buffer unsent;
	Buffer unread;
} Method;

extern void grpc_connect(Channel *channel, int port, void *owner);

/* Queues the request and empties its buffer.  Unless the method streams, one at a time. */
extern void grpc_call(Channel *channel, Method *method, Buffer *request);

/* Sends what is queued. */
extern void grpc_flush(Channel *channel);

/* Waits for input, passes whole replies to their handlers, and sends what those have queued. */
extern void grpc_read(Channel *channel);

#endif
