/* lockfence history: how grants ended, oldest first. */
#include "cli/commands/commands.h"
#include "cli/commands/query_command.h"
#include "cli/commands/rows.h"
#include "cli/common/exit_code.h"

static const char help[] =
	"Shows when and why grants ended, of one lock or of all, oldest first.\n"
	"A release by the holder shows only where a policy asks for the full history.\n"
	"\n"
	"Usage:\n"
	"  lockfence history [OPTIONS] [NAME]\n"
	"\n" HELP_VIEW_OPTIONS "\n"
	"Example:\n"
	"  lockfence history nightly-billing\n";

#define FROM_HISTORY                                                                               \
	" FROM lockfence.history AS h WHERE name = $1 OR $1 IS NULL ORDER BY h.ended_at, token"

static const char for_people[] =
	"SELECT " IN_UTC("ended_at") ", name, holder, token, reason, ended_by, " IN_UTC("renewed_at")
		FROM_HISTORY;

static const char for_programs[] =
	"SELECT name, mode, holder, token, owner, " IN_ISO_8601("acquired_at") ", " IN_ISO_8601(
		"renewed_at") ", " IN_ISO_8601("ended_at") ", reason, ended_by" FROM_HISTORY;

static int
show_history(QueryCommand *command)
{
	PGresult *rows = NULL;
	int code = query_command_ask(command, command->json ? for_programs : for_people, 1,
								 &command->name, &rows);

	if (code != EXIT_OK)
		return code;
	if (command->json)
		rows_print_json(rows);
	else
		rows_print_table(rows, PQnfields(rows));
	PQclear(rows);
	return EXIT_OK;
}

int
history_main(int argc, char **argv)
{
	const QuerySyntax syntax = {.help = help,
								.name = NAME_OPTIONAL,
								.takes_json = true,
								.reads_views = true,
								.execute = show_history};

	return query_command_main(&syntax, argc, argv);
}
