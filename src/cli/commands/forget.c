/* lockfence forget: lets a run happen again. */
#include "cli/commands/commands.h"
#include "cli/commands/query_command.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"

static const char help[] =
	"Removes the record of a run, so that it can happen again.  Exits with 1 if the\n"
	"run is not complete.\n"
	"\n"
	"Usage:\n"
	"  lockfence forget [OPTIONS] NAME RUN\n"
	"\n"
	"Options:\n" HELP_DBNAME "\n"
	"Example:\n"
	"  lockfence forget nightly-billing 2026-03-02\n";

/* Never retried: after a lost reply, a second call could forget the run's next completion. */
static int
forget_run(QueryCommand *command)
{
	const char *const values[] = {command->name, command->run};
	PGresult *result;
	int code = query_command_ask(command, "SELECT lockfence.forget($1, $2)", 2, values, &result);

	if (code == EXIT_OK && *PQgetvalue(result, 0, 0) != 't')
	{
		message("run \"%s\" of lock \"%s\" is not complete", command->run, command->name);
		code = EXIT_NEGATIVE;
	}
	PQclear(result);
	return code;
}

int
forget_main(int argc, char **argv)
{
	const QuerySyntax syntax = {.help = help, .name = NAME_AND_RUN, .execute = forget_run};

	return query_command_main(&syntax, argc, argv);
}
