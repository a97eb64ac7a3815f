/* lockfence list: a row for each holder of each lock. */
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/query_command.h"
#include "cli/commands/rows.h"
#include "cli/common/exit_code.h"
#include "cli/common/system.h"

static const char help[] =
	"Shows each holder of each lock, or of those whose names start with PREFIX, which\n"
	"has no wildcards.  A lock that is only kept back, as by --min-hold, has no token.\n"
	"\n"
	"Usage:\n"
	"  lockfence list [OPTIONS] [PREFIX]\n"
	"\n" HELP_VIEW_OPTIONS "\n"
	"Example:\n"
	"  lockfence list -d app --json customer/\n";

/* Only locks has the waiters, and the locks that are kept back.  A full join is never a loop. */
static const char holders[] =
	"SELECT name, coalesce(g.holder, l.holder) AS holder, coalesce(g.token, l.token) AS token,"
	" coalesce(g.owner, l.owner) AS owner, coalesce(g.acquired_at, l.acquired_at) AS acquired_at,"
	" coalesce(g.expires_at, l.expires_at) AS expires_at,"
	" coalesce(g.expires_in, l.expires_in) AS expires_in, coalesce(l.waiters, 0) AS waiters,"
	" coalesce(g.mode, 'exclusive') AS mode, g.max_holders, coalesce(g.grace, '0') AS grace"
	" FROM (SELECT * FROM lockfence.locks WHERE starts_with(name, $1)) AS l"
	" FULL JOIN (SELECT * FROM lockfence.grants WHERE starts_with(name, $1)) AS g USING (name)";

static const char columns_for_people[] =
	"name, holder, token, owner,"
	" CASE WHEN expires_in < '1 minute' THEN round(extract(epoch FROM expires_in), 1)::text || 's'"
	" ELSE date_trunc('second', justify_hours(expires_in))::text END AS expires_in, waiters,"
	" " UTC_TEXT("acquired_at") " AS since, mode";

/* clang-format off */
static const char columns_for_programs[] =
	"name, holder, token, owner, " IN_ISO_8601("acquired_at") ", " IN_ISO_8601("expires_at") ","
	" round(extract(epoch FROM expires_in), 3)::float8 AS expires_in, waiters,"
	" mode, max_holders, extract(epoch FROM grace)::float8 AS grace";
/* clang-format on */

/* The last column, the mode, shows only if there is a shared lock to tell from the others. */
static int
columns_to_show(const PGresult *rows)
{
	int mode = PQfnumber(rows, "mode");

	for (int row = 0; row < PQntuples(rows); row++)
		if (strcmp(PQgetvalue(rows, row, mode), "shared") == 0)
			return mode + 1;
	return mode;
}

static int
list_holders(QueryCommand *command)
{
	char *sql = format_text("SELECT %s FROM (%s) AS holders ORDER BY name, token",
							command->json ? columns_for_programs : columns_for_people, holders);
	const char *prefix = command->name != NULL ? command->name : "";
	PGresult *rows = NULL;
	int code = query_command_ask(command, sql, 1, &prefix, &rows);

	free(sql);
	if (code != EXIT_OK)
		return code;
	if (command->json)
		rows_print_json(rows);
	else
		rows_print_table(rows, columns_to_show(rows));
	PQclear(rows);
	return EXIT_OK;
}

int
list_main(int argc, char **argv)
{
	const QuerySyntax syntax = {.help = help,
								.name = NAME_OPTIONAL,
								.takes_json = true,
								.reads_views = true,
								.execute = list_holders};

	return query_command_main(&syntax, argc, argv);
}
