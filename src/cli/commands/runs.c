/* lockfence runs: completed runs and attempts, newest first. */
#include <stdlib.h>

#include "cli/commands/commands.h"
#include "cli/commands/query_command.h"
#include "cli/commands/rows.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/common/system.h"

static const char help[] =
	"Shows the completed runs and the attempts, of one lock or of all, newest first.\n"
	"\n"
	"Usage:\n"
	"  lockfence runs [OPTIONS] [NAME]\n"
	"\n" HELP_VIEW_OPTIONS "\n"
	"Example:\n"
	"  lockfence runs nightly-billing\n";

/* Either may outlast the other, and a grant that was made for no run has no attempt. */
static const char attempts_and_records[] =
	"SELECT name, run, coalesce(a.holder, r.holder) AS holder, token, started_at,"
	" coalesce(completed_at, ended_at) AS ended_at, coalesce(outcome, 'completed') AS outcome,"
	" detail, keep_until"
	" FROM (SELECT * FROM lockfence.attempts WHERE name = $1 OR $1 IS NULL) AS a"
	" FULL JOIN (SELECT * FROM lockfence.runs WHERE name = $1 OR $1 IS NULL) AS r"
	" USING (name, run, token)";

static const char records_alone[] =
	"SELECT name, run, holder, token, NULL::timestamptz AS started_at, completed_at AS ended_at,"
	" 'completed' AS outcome, NULL AS detail, keep_until"
	" FROM lockfence.runs WHERE name = $1 OR $1 IS NULL";

/* clang-format off */
static const char columns_for_people[] =
	IN_UTC("started_at") ", " IN_UTC("ended_at") ", name, run, holder, token, outcome,"
	" CASE WHEN keep_until IS NOT NULL THEN 'kept'"
	" WHEN outcome = 'completed' THEN 'forgotten or lapsed' END AS record, detail";

static const char columns_for_programs[] =
	"name, run, holder, token, " IN_ISO_8601("started_at") ", " IN_ISO_8601("ended_at") ","
	" outcome, detail, keep_until IS NOT NULL AS recorded, " IN_ISO_8601("keep_until");
/* clang-format on */

static PGresult *
read_lines(QueryCommand *command, const char *source, DbError *error)
{
	char *sql = format_text("SELECT %s FROM (%s) AS line"
							" ORDER BY coalesce(line.started_at, line.ended_at) DESC, token DESC",
							command->json ? columns_for_programs : columns_for_people, source);
	PGresult *rows = query_command_try(command, sql, 1, &command->name, error);

	free(sql);
	return rows;
}

static int
show_runs(QueryCommand *command)
{
	DbError error;
	PGresult *rows = read_lines(command, attempts_and_records, &error);

	if (rows == NULL && db_error_is(&error, SQLSTATE_NOT_ALLOWED))
	{
		rows = read_lines(command, records_alone, &error);
		if (rows != NULL)
			message("warning: only completed runs are shown, for want of SELECT on "
					"lockfence.attempts");
	}
	if (rows == NULL)
		return db_error_report(&command->db, &error);

	if (command->json)
		rows_print_json(rows);
	else
		rows_print_table(rows, PQnfields(rows));
	PQclear(rows);
	return EXIT_OK;
}

int
runs_main(int argc, char **argv)
{
	const QuerySyntax syntax = {.help = help,
								.name = NAME_OPTIONAL,
								.takes_json = true,
								.reads_views = true,
								.execute = show_runs};

	return query_command_main(&syntax, argc, argv);
}
