/* lockfence status: the health view, overdue jobs, and what only a try or the catalogs can tell. */
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/query_command.h"
#include "cli/commands/rows.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/common/system.h"

enum
{
	COLUMN_ITEM,
	COLUMN_OK,
	COLUMN_DETAIL,
	COLUMN_COUNT
};

static const char help[] =
	"Checks what the guarantees rest on, and tries to have a call confirmed.\n"
	"Exits with 1 if an item is not ok, the try fails, or a job is overdue.\n"
	"\n"
	"Usage:\n"
	"  lockfence status [OPTIONS]\n"
	"\n" HELP_VIEW_OPTIONS "      --no-jobs           leave out the jobs of lockfence.expect_run\n"
	"\n"
	"Example:\n"
	"  lockfence status -d 'host=db1,db2,db3 dbname=app'\n";

/* The server's error says more than our own deadline would, so it must come first. */
static const char ping[] =
	"SELECT lockfence.ping() FROM (SELECT count(set_config(name, '5s', true)) FROM pg_settings"
	" WHERE CASE name WHEN 'lockfence.timeout' THEN setting::integer > 5000 END) AS shortened";

/* clang-format off */
static const char overdue_jobs[] =
	"SELECT 'job:' || name, concat('Overdue: a run should complete every ', within, '. ',"
	" coalesce('The last was \"' || last_run || '\", at ' || " UTC_TEXT("last_completed_at")
	" || '. Failed attempts since: ', 'None has yet. Failed attempts: '), failures, '.')"
	" FROM lockfence.jobs WHERE overdue ORDER BY name";
/* clang-format on */

static const char publications_of_locks[] =
	"SELECT DISTINCT pubname FROM pg_publication_tables"
	" WHERE schemaname = 'lockfence' AND tablename = 'leases' ORDER BY pubname";

static const char tables_with_tokens[] =
	"SELECT c.oid::regclass FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid"
	" WHERE attname = 'fence_token' AND relkind IN ('r', 'p') ORDER BY c.oid LIMIT 1";

/* For what is only worth a warning: a failure counts as no rows. */
static PGresult *
look_up(QueryCommand *command, const char *sql)
{
	DbError ignored;

	return query_command_try(command, sql, 0, NULL, &ignored);
}

static void
warn_of_publications(QueryCommand *command)
{
	PGresult *rows = look_up(command, publications_of_locks);

	for (int row = 0; row < PQntuples(rows); row++)
		message("warning: publication \"%s\" includes the tables of schema lockfence, so it stalls "
				"any subscriber that lacks lockfence or has an older version than this "
				"database: publish your own tables instead, with FOR TABLE or FOR TABLES IN SCHEMA",
				PQgetvalue(rows, row, 0));
	PQclear(rows);
}

/* Creating the extension, as the error suggests, would be only part of the cure. */
static void
warn_of_partial_restore(QueryCommand *command)
{
	PGresult *rows = look_up(command, tables_with_tokens);

	if (PQntuples(rows) > 0)
		message("warning: table %s has a column fence_token and no fence, as after the restore of "
				"a dump made with -N lockfence or --schema, and tokens would start again at 1: "
				"restore a whole dump, or also call lockfence.advance_tokens and lockfence.protect",
				PQgetvalue(rows, 0, 0));
	PQclear(rows);
}

static void
add_failed_item(PGresult *items, const char *item, const char *detail)
{
	const char *const values[COLUMN_COUNT] = {item, "f", detail};
	int row = PQntuples(items);

	for (int column = 0; column < COLUMN_COUNT; column++)
		if (!PQsetvalue(items, row, column, (char *) values[column], (int) strlen(values[column])))
			(void) allocated(NULL);
}

/* The other commands refuse another major version, even on a server that is healthy. */
static void
compare_versions(QueryCommand *command, PGresult *items)
{
	DbLimit limit = query_command_limit(command);
	DbError error;
	char *detail;

	if (db_check_version(&command->db, &limit, &error) == DB_OK)
		return;
	detail = format_text("The other commands fail: %s%s%s", error.message, *error.hint ? ": " : "",
						 error.hint);
	add_failed_item(items, "program", detail);
	free(detail);
}

/* A standby that hangs still counts as streaming, so health alone cannot tell. */
static void
try_confirmation(QueryCommand *command, PGresult *items)
{
	DbLimit limit = query_command_limit(command);
	PGresult *result = NULL;
	DbError error;
	char *detail;

	if (db_query(&command->db, ping, 0, NULL, &limit, &result, &error) == DB_OK)
	{
		PQclear(result);
		return;
	}
	if (db_error_is(&error, SQLSTATE_NOT_ALLOWED))
	{
		message("warning: no confirmation was tried, for want of EXECUTE on lockfence.ping");
		return;
	}

	detail = format_text("Lock calls fail%s%s: %s.%s%s%s%s", *error.sqlstate ? " with " : "",
						 error.sqlstate, error.message, *error.detail ? " " : "", error.detail,
						 *error.hint ? " " : "", error.hint);
	add_failed_item(items, "confirmation", detail);
	free(detail);
}

/* The catalog of version 1 has no jobs, so there a missing view means that none is overdue. */
static void
add_overdue_jobs(QueryCommand *command, PGresult *items)
{
	DbError error;
	PGresult *jobs = query_command_try(command, overdue_jobs, 0, NULL, &error);

	if (jobs != NULL)
	{
		for (int row = 0; row < PQntuples(jobs); row++)
			add_failed_item(items, PQgetvalue(jobs, row, 0), PQgetvalue(jobs, row, 1));
		PQclear(jobs);
	}
	else if (db_error_is(&error, SQLSTATE_NOT_ALLOWED))
		message("warning: no job was checked, for want of SELECT on lockfence.jobs");
	else if (!db_error_is_missing_object(&error))
	{
		char *detail = format_text("The jobs could not be checked: %s.", error.message);

		add_failed_item(items, "jobs", detail);
		free(detail);
	}
}

static int
check_deployment(QueryCommand *command)
{
	DbLimit limit = query_command_limit(command);
	PGresult *items = NULL;
	DbError error;
	int code = EXIT_OK;

	if (db_query(&command->db, "SELECT item, ok, detail FROM lockfence.health", 0, NULL, &limit,
				 &items, &error) != DB_OK)
	{
		code = db_error_report(&command->db, &error);
		if (db_error_is_missing_object(&error))
			warn_of_partial_restore(command);
		return code;
	}
	warn_of_publications(command);
	compare_versions(command, items);
	if (!command->on_standby)
		try_confirmation(command, items);
	if (!command->skips_jobs)
		add_overdue_jobs(command, items);

	if (command->json)
		rows_print_json(items);
	else
		rows_print_table(items, COLUMN_COUNT);
	for (int row = 0; row < PQntuples(items); row++)
		if (*PQgetvalue(items, row, COLUMN_OK) != 't')
			code = EXIT_NEGATIVE;
	PQclear(items);
	return code;
}

int
status_main(int argc, char **argv)
{
	const QuerySyntax syntax = {.help = help,
								.takes_json = true,
								.reads_views = true,
								.takes_any_version = true,
								.takes_no_jobs = true,
								.execute = check_deployment};

	return query_command_main(&syntax, argc, argv);
}
