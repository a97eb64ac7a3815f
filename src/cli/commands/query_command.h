/* What the commands other than run and serve share: their arguments, and one query. */
#ifndef LOCKFENCE_CLI_QUERY_COMMAND_H
#define LOCKFENCE_CLI_QUERY_COMMAND_H

#include "cli/db/db.h"

typedef struct QueryCommand QueryCommand;

typedef enum NameArgument
{
	NAME_NONE,
	NAME_OPTIONAL,
	NAME_REQUIRED,
	NAME_AND_RUN
} NameArgument;

typedef struct QuerySyntax
{
	const char *help;
	NameArgument name;
	bool takes_json;
	bool reads_views; /* so a standby can answer, and it takes --standby */
	bool takes_any_version;
	bool takes_no_jobs;
	bool needs_force; /* and takes --token */
	int (*execute)(QueryCommand *command);
} QuerySyntax;

struct QueryCommand
{
	const char *name;
	const char *run;
	const char *token;
	bool json;
	bool skips_jobs;
	bool accepts_standby;
	bool on_standby;
	Db db;
};

/* Reads the arguments, connects, and executes.  Returns the exit code. */
extern int query_command_main(const QuerySyntax *syntax, int argc, char **argv);

/* The limit for a statement, sent now, that does not wait for a lock. */
extern DbLimit query_command_limit(const QueryCommand *command);

/* Runs such a statement, for a caller that can do without it.  NULL, with *error, if it fails. */
extern PGresult *query_command_try(QueryCommand *command, const char *sql, int count,
								   const char *const *values, DbError *error);

/* Runs such a statement.  Returns EXIT_OK, or an exit code after a message. */
extern int query_command_ask(QueryCommand *command, const char *sql, int count,
							 const char *const *values, PGresult **result);

#endif
