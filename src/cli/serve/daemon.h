/*
 * daemon.h
 *		The libmicrohttpd server: from a connection's bytes to a route's handler.
 */
#ifndef LOCKFENCE_SERVE_DAEMON_H
#define LOCKFENCE_SERVE_DAEMON_H

#include <microhttpd.h>
#include <stdatomic.h>

/* PEM text; both NULL for plain HTTP. */
typedef struct Tls
{
	char *cert;
	char *key;
} Tls;

/*
 * Takes over the socket, and keeps *connections at the number that are open. That
 * and the TLS text must outlast the daemon. NULL after a message.
 */
extern struct MHD_Daemon *daemon_start(int listener, const Tls *pem, int max_connections,
									   atomic_int *connections);

#endif
