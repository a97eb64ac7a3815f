/* lockfence watch: a line for each change of holder, across restarts and failovers. */
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/query_command.h"
#include "cli/commands/rows.h"
#include "cli/common/duration.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/common/text.h"

/* A change ends the call at once.  Calls are short so that a frozen server is noticed. */
#define LONGEST_CALL 4000
#define RETRY_PAUSE 250

enum
{
	COLUMN_TIME,
	COLUMN_TOKEN,
	COLUMN_HOLDER
};

static const char help[] =
	"Prints a lock's state, and then a line for each change, until it is stopped.\n"
	"A line has the time in UTC, and then the token and the holder, or \"free\".\n"
	"\n"
	"Usage:\n"
	"  lockfence watch [OPTIONS] NAME\n"
	"\n"
	"Options:\n" HELP_DBNAME "      --json              print a JSON object on each line\n"
	"\n"
	"Example:\n"
	"  lockfence watch scheduler-leader\n";

#define TIME_NOW UTC_TEXT("clock_timestamp()")

static const char sql[] =
	"SELECT " TIME_NOW " AS time, token, holder FROM lockfence.watch($1, $2, $3)";

/* The empty string if the lock is free. */
static const char *
token_of(const PGresult *state)
{
	return PQgetvalue(state, 0, COLUMN_TOKEN);
}

static bool
print_state(const PGresult *state, bool json)
{
	const char *when = PQgetvalue(state, 0, COLUMN_TIME);
	char *holder = text_escaped(PQgetvalue(state, 0, COLUMN_HOLDER));

	if (json)
		rows_print_object(state, 0);
	else if (*token_of(state) == '\0')
		printf("%s free", when);
	else
		printf("%s %s %s", when, token_of(state), holder);
	free(holder);
	putchar('\n');
	return fflush(stdout) == 0;
}

/* Replaces *state with the next one that differs.  Returns EXIT_OK unless it never can. */
static int
await_change(QueryCommand *command, PGresult **state)
{
	const DurationText wait = duration_format(LONGEST_CALL);
	const char *known = token_of(*state);
	const char *const values[] = {command->name, *known ? known : NULL, wait.text};
	bool in_trouble = false;

	for (;;)
	{
		DbLimit limit = {.deadline = clock_now() + LONGEST_CALL + DB_ANSWER_TIME};
		PGresult *next;
		DbError error;

		if (db_query(&command->db, sql, 3, values, &limit, &next, &error) != DB_OK)
		{
			if (!db_error_is_transient(&error))
				return db_error_report(&command->db, &error);
			if (!in_trouble)
				message("still watching, after: %s", error.message);
			in_trouble = true;
			poll_until(NULL, 0, clock_now() + RETRY_PAUSE);
			continue;
		}
		in_trouble = false;
		if (strcmp(token_of(next), known) != 0)
		{
			PQclear(*state);
			*state = next;
			return EXIT_OK;
		}
		PQclear(next);
	}
}

static int
follow_lock(QueryCommand *command)
{
	const char *const values[] = {command->name, NULL, "0"};
	PGresult *state = NULL;
	int code = query_command_ask(command, sql, 3, values, &state);

	while (code == EXIT_OK)
		code = print_state(state, command->json) ? await_change(command, &state) : EXIT_OUTPUT;
	PQclear(state);
	return code;
}

int
watch_main(int argc, char **argv)
{
	const QuerySyntax syntax = {
		.help = help, .name = NAME_REQUIRED, .takes_json = true, .execute = follow_lock};

	return query_command_main(&syntax, argc, argv);
}
