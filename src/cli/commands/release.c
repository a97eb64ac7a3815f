/* lockfence release --force: ends anyone's grant. */
#include "cli/commands/commands.h"
#include "cli/commands/ousted.h"
#include "cli/commands/query_command.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"

static const char help[] =
	"Ends a lock's grant or its --min-hold, and exits with 1 if there was none.\n"
	"The holder learns of it only at its next renewal, so a message names it and says\n"
	"until when it may still be working.\n"
	"\n"
	"Usage:\n"
	"  lockfence release --force [OPTIONS] NAME\n"
	"\n"
	"Options:\n" HELP_DBNAME "      --token N           only if N is the token of the grant\n"
	"\n"
	"Example:\n"
	"  lockfence release --force nightly-billing\n";

/* Never retried: after a lost reply, a second call could end the next holder's grant. */
static int
force_release(QueryCommand *command)
{
	const char *const values[] = {command->name, command->token};
	PGresult *result;
	bool released;
	int code =
		query_command_ask(command, "SELECT lockfence.force_release($1, $2)", 2, values, &result);

	if (code != EXIT_OK)
		return code;
	released = *PQgetvalue(result, 0, 0) == 't';
	PQclear(result);

	if (released)
		return EXIT_OK;
	if (command->token != NULL)
		message("lock \"%s\" is not held with token %s", command->name, command->token);
	else
		message("lock \"%s\" is not held", command->name);
	return EXIT_NEGATIVE;
}

static int
release_and_report(QueryCommand *command)
{
	PGresult *holders = ousted_look_before(command);
	int code = force_release(command);

	if (code == EXIT_OK)
		ousted_report(command, holders);
	PQclear(holders);
	return code;
}

int
release_main(int argc, char **argv)
{
	const QuerySyntax syntax = {
		.help = help, .name = NAME_REQUIRED, .needs_force = true, .execute = release_and_report};

	return query_command_main(&syntax, argc, argv);
}
