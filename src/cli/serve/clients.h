/*
 * clients.h
 *		The open HTTP connections, and their deadlines.
 */
#ifndef LOCKFENCE_SERVE_CLIENTS_H
#define LOCKFENCE_SERVE_CLIENTS_H

#include <stdbool.h>

#include "cli/common/clock.h"

typedef struct Client Client;

typedef enum ClientPhase
{
	CLIENT_IDLE,	  /* no complete headers yet */
	CLIENT_UPLOADING, /* within the same deadline as the headers */
	CLIENT_SERVED,	  /* the server's turn: no deadline */
	CLIENT_READING
} ClientPhase;

/* Past "limit" connections, the one that has kept the server waiting longest is cut. */
extern void clients_init(int limit, Millis timeout);

extern Client *client_open(int socket);
extern void client_close(Client *client);

/* False if the connection has been cut, so that no answer could reach it. */
extern bool client_enter(Client *client, ClientPhase phase);

extern int clients_count(void);

/* Cuts those past their deadline, and the idle if asked. Returns how many are left. */
extern int clients_cut_overdue(bool idle_too);

#endif
