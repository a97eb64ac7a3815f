/*
 * listener.c
 *		Addresses, and the listening socket.
 */
#include "cli/serve/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/message.h"

#define MAX_PORT 65535

/* Those of RFC 3986. A colon gets here only from between brackets. */
#define HOST_CHARACTERS                                                                            \
	"-._~%!$&'()*+,;=:0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

typedef struct Authority
{
	char host[NI_MAXHOST];
	const char *port; /* digits; empty if there is none */
} Authority;

static bool
split_authority(const char *text, Authority *authority)
{
	bool bracketed = text[0] == '[';
	const char *host = bracketed ? text + 1 : text;
	size_t length = strcspn(host, bracketed ? "]" : ":");
	const char *rest = host + length;

	if (length == 0 || length >= sizeof(authority->host))
		return false;
	if (bracketed && *rest++ != ']')
		return false;
	if (*rest != '\0' && *rest++ != ':')
		return false;
	snprintf(authority->host, sizeof(authority->host), "%.*s", (int) length, host);
	authority->port = rest;
	return rest[strspn(rest, "0123456789")] == '\0';
}

struct addrinfo *
listener_resolve(const char *text)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	struct addrinfo *address = NULL;
	Authority authority;
	int failure;

	if (!split_authority(text, &authority) || authority.port[0] == '\0' ||
		strtol(authority.port, NULL, 10) > MAX_PORT)
	{
		message("--listen takes an address and a port, such as 127.0.0.1:8432 or [::1]:8432");
		return NULL;
	}

	/* The name may lead to ::1 first, where clients that use 127.0.0.1 would find nothing. */
	failure = getaddrinfo(strcmp(authority.host, "localhost") == 0 ? "127.0.0.1" : authority.host,
						  authority.port, &hints, &address);
	if (failure == 0)
		return address;
	message("could not resolve \"%s\": %s", authority.host, gai_strerror(failure));
	return NULL;
}

static void
set_option(int listener, int level, int option, int value)
{
	setsockopt(listener, level, option, &value, sizeof(value));
}

int
listener_open(const struct addrinfo *address)
{
	int listener = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int failure;

	if (listener < 0)
		return -1;
	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);

	/* Connections inherit these, so a waiter whose machine vanished leaves the queue too. */
	set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, 5);
	set_option(listener, IPPROTO_TCP, TCP_KEEPINTVL, 2);
	set_option(listener, IPPROTO_TCP, TCP_KEEPCNT, 3);

	if (bind(listener, address->ai_addr, address->ai_addrlen) == 0 &&
		listen(listener, SOMAXCONN) == 0)
		return listener;
	failure = errno;
	close(listener);
	errno = failure;
	return -1;
}

char *
listener_describe(int listener)
{
	struct sockaddr_storage address = {0};
	socklen_t length = sizeof(address);
	char host[NI_MAXHOST] = "";
	char port[NI_MAXSERV] = "";

	if (getsockname(listener, (struct sockaddr *) &address, &length) == 0)
		getnameinfo((struct sockaddr *) &address, length, host, sizeof(host), port, sizeof(port),
					NI_NUMERICHOST | NI_NUMERICSERV);
	return format_text(address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

static bool
ipv4_is_loopback(const struct in_addr *address)
{
	return ntohl(address->s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool
address_is_loopback(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET)
		return ipv4_is_loopback(&((const struct sockaddr_in *) address)->sin_addr);
	return address->sa_family == AF_INET6 &&
		   IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *) address)->sin6_addr);
}

bool
host_is_valid(const char *text)
{
	Authority authority;

	return split_authority(text, &authority) &&
		   authority.host[strspn(authority.host, HOST_CHARACTERS)] == '\0';
}

bool
host_is_loopback(const char *header)
{
	Authority authority;
	struct in_addr ipv4;
	struct in6_addr ipv6;

	if (!split_authority(header, &authority))
		return false;
	if (inet_pton(AF_INET, authority.host, &ipv4) == 1)
		return ipv4_is_loopback(&ipv4);
	if (inet_pton(AF_INET6, authority.host, &ipv6) == 1)
		return IN6_IS_ADDR_LOOPBACK(&ipv6);
	return strcasecmp(authority.host, "localhost") == 0;
}
