/* The load driver's command line. */
#ifndef LOAD_OPTIONS_H
#define LOAD_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

/* What each operation passes to its statements as $1. */
typedef enum Naming
{
	NAMING_OWN,	   /* a name for each client */
	NAMING_SHARED, /* one name for all; only handoffs count towards the rate */
	NAMING_UNIQUE, /* a random name, never used again */
	NAMING_SERIAL  /* the operation's number, from 0 */
} Naming;

typedef struct Options
{
	const char *conninfo;
	const char *acquire; /* ($1 name, $2 holder): a token, or NULL to be asked again */
	const char *release; /* ($1 name, $2 token): true */
	const char *repeat;	 /* ($1 name, $2 token): true, or a count of rows above zero */
	Naming naming;
	int clients;
	int64_t count;	/* operations in all; 0 leaves the end to seconds or SIGTERM */
	double seconds; /* 0 leaves the end to count or SIGTERM */
	double warm_up;
	bool yield; /* sit out one poll interval after each release */
} Options;

/* Exits with a usage message if the command line is wrong. */
extern Options options_parse(int argc, char **argv);

#endif
