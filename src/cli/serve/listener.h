/*
 * listener.h
 *		Addresses, and the listening socket.
 */
#ifndef LOCKFENCE_SERVE_LISTENER_H
#define LOCKFENCE_SERVE_LISTENER_H

#include <netdb.h>
#include <stdbool.h>

/* Reads "HOST:PORT" or "[IPV6]:PORT". Returns NULL after a message. */
extern struct addrinfo *listener_resolve(const char *text);

/* Returns the socket, or -1 with errno set. */
extern int listener_open(const struct addrinfo *address);

/* The address that the socket is bound to, as in a URL, for the caller to free. */
extern char *listener_describe(int listener);

extern bool address_is_loopback(const struct sockaddr *address);

/* Whether the text is a host and perhaps a port, as in a URL. */
extern bool host_is_valid(const char *text);

/* Whether a Host header is "localhost" or a loopback address. Looks up no name. */
extern bool host_is_loopback(const char *header);

#endif
