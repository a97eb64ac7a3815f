/*
 * daemon.h
 *		The libmicrohttpd server: from a connection's bytes to a route's handler.
 */
#ifndef LOCKFENCE_SERVE_DAEMON_H
#define LOCKFENCE_SERVE_DAEMON_H

#include <microhttpd.h>

#include "cli/serve/credentials.h"

/* Takes over the socket. The credentials must outlast the daemon. NULL after a message. */
extern struct MHD_Daemon *daemon_start(int listener, Credentials *credentials, int max_connections);

#endif
