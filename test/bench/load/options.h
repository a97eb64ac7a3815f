/* The load driver's command line. */
#ifndef LOAD_OPTIONS_H
#define LOAD_OPTIONS_H

#include <stdbool.h>

/* The calls that a client makes.  Each gets a name, or a batch of them, and a second argument. */
typedef enum Call
{
	CALL_ACQUIRE, /* (name, holder): a token, or nothing to be asked again */
	CALL_WORK,	  /* (name, token): true, or void; made while the lock is held */
	CALL_RELEASE, /* (name, token): true */
	CALL_REPEAT,  /* (name, token): true, or a count of rows above zero */
	CALL_KINDS
} Call;

typedef enum Naming
{
	NAMING_OWN,	   /* each client has its own names */
	NAMING_SHARED, /* one name for all */
	NAMING_UNIQUE, /* random names, never used again */
	NAMING_SERIAL  /* the operation's number, from 0 */
} Naming;

typedef struct Options
{
	const struct Protocol *protocol;
	const char *address;
	const char *calls[CALL_KINDS]; /* in the protocol's language; NULL if unused */
	bool enqueues; /* an acquire has the requests and the rows of lockfence.enqueue */
	Naming naming;
	int clients;
	int connections; /* that the clients share; 0 if each has its own */
	int gather;		 /* the most clients in one round trip */
	int batch;		 /* names in each call */
	int sets;		 /* batches that each client holds, and repeats its call on in turn */
	int count;		 /* operations of each client in a measurement; 0 for no limit */
	int replicas;	 /* Redis: how many must acknowledge each call */
	bool handoffs;	 /* count only the grants that follow another client's */
	bool yield;		 /* sit out one poll interval after each release */
} Options;

/* Exits with a usage message if the command line is wrong. */
extern Options options_parse(int argc, char **argv);

extern double parse_number(const char *text);

#endif
