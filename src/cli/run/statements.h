/* The SQL that renews and releases the lock that the options ask for: one name, or a set. */
#ifndef LOCKFENCE_CLI_RUN_STATEMENTS_H
#define LOCKFENCE_CLI_RUN_STATEMENTS_H

#include "cli/run/options.h"

/* Whatever the kind of lock, each statement has the parameters and the result given here. */
typedef struct Statements
{
	char *names;		 /* an array of all the names */
	char *lock;			 /* $1 of each: a name, or an array of names */
	const char *renew;	 /* (lock, token, ttl): rows of name, renewed */
	const char *release; /* (lock, token, min_hold): rows of name, released */
} Statements;

extern Statements statements_create(const RunOptions *options);
extern void statements_free(Statements *statements);

#endif
