/*
 * endpoint.h
 *		The daemons behind the listening socket, and the certificate of each.
 *
 * Only the main thread calls these.
 */
#ifndef LOCKFENCE_SERVE_ENDPOINT_H
#define LOCKFENCE_SERVE_ENDPOINT_H

#include "cli/serve/options.h"

/* Takes over the socket. False after a message. */
extern bool endpoint_open(const ServeOptions *options, int listener, int max_connections);

/* Reads the certificate again, for new connections. After a message, false changes nothing. */
extern bool endpoint_reload(const ServeOptions *options);

/* Frees what earlier certificates no longer need. */
extern void endpoint_tidy(void);

extern void endpoint_refuse_newcomers(void);
extern void endpoint_close(void);

#endif
