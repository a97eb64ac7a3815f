/* What list, status, watch and release share: their arguments, and one query. */
#ifndef LOCKFENCE_CLI_QUERY_COMMAND_H
#define LOCKFENCE_CLI_QUERY_COMMAND_H

#include "cli/db/db.h"

typedef struct QueryCommand QueryCommand;

typedef struct QuerySyntax
{
	const char *help;
	bool takes_name;
	bool takes_json;
	bool needs_force; /* and takes --token */
	int (*execute)(QueryCommand *command);
} QuerySyntax;

struct QueryCommand
{
	const char *name;
	const char *token;
	bool json;
	Db db;
};

/* Reads the arguments, connects, and executes.  Returns the exit code. */
extern int query_command_main(const QuerySyntax *syntax, int argc, char **argv);

/* Runs a statement that does not wait.  Returns EXIT_OK, or an exit code after a message. */
extern int query_command_ask(QueryCommand *command, const char *sql, int count,
							 const char *const *values, PGresult **result);

#endif
