/* lockfence list and lockfence status: the locks and health views. */
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/query_command.h"
#include "cli/commands/rows.h"
#include "cli/common/exit_code.h"

#define HELP_OPTIONS "Options:\n" HELP_DBNAME "      --json              print a JSON array\n"

static const char list_help[] =
	"Shows each lock that is held, or kept back by --min-hold (it has no token).\n"
	"\n"
	"Usage:\n"
	"  lockfence list [OPTIONS]\n"
	"\n" HELP_OPTIONS "\n"
	"Example:\n"
	"  lockfence list -d app --json\n";

static const char status_help[] =
	"Checks what the guarantees rest on, and exits with 1 if an item is not ok.\n"
	"\n"
	"Usage:\n"
	"  lockfence status [OPTIONS]\n"
	"\n" HELP_OPTIONS "\n"
	"Example:\n"
	"  lockfence status -d 'host=db1,db2,db3 dbname=app'\n";

static const char list_for_people[] =
	"SELECT name, holder, token, owner,"
	" CASE WHEN expires_in < '1 minute' THEN round(extract(epoch FROM expires_in), 1)::text || 's'"
	" ELSE date_trunc('second', justify_hours(expires_in))::text END AS expires_in, waiters"
	" FROM lockfence.locks ORDER BY name";

/* By way of JSON, a timestamp is in ISO 8601 whatever the DateStyle. */
static const char list_for_programs[] =
	"SELECT name, holder, token, owner,"
	" to_json(acquired_at) #>> '{}' AS acquired_at, to_json(expires_at) #>> '{}' AS expires_at,"
	" round(extract(epoch FROM expires_in), 3)::float8 AS expires_in, waiters"
	" FROM lockfence.locks ORDER BY name";

static int
print_view(QueryCommand *command, const char *sql, PGresult **rows)
{
	const char *encoding = PQparameterStatus(command->db.conn, "server_encoding");
	int code;

	/* Such a database takes any bytes as a name, and then refuses to send them as UTF-8. */
	if (encoding != NULL && strcmp(encoding, "SQL_ASCII") == 0)
	{
		code = query_command_ask(command, "SET client_encoding = SQL_ASCII", 0, NULL, rows);
		if (code != EXIT_OK)
			return code;
		PQclear(*rows);
	}

	code = query_command_ask(command, sql, 0, NULL, rows);
	if (code == EXIT_OK && command->json)
		rows_print_json(*rows);
	else if (code == EXIT_OK)
		rows_print_table(*rows);
	return code;
}

static int
list_locks(QueryCommand *command)
{
	PGresult *rows = NULL;
	int code = print_view(command, command->json ? list_for_programs : list_for_people, &rows);

	PQclear(rows);
	return code;
}

static int
check_health(QueryCommand *command)
{
	PGresult *rows = NULL;
	int code = print_view(command, "SELECT item, ok, detail FROM lockfence.health", &rows);

	for (int row = 0; code == EXIT_OK && row < PQntuples(rows); row++)
		if (*PQgetvalue(rows, row, PQfnumber(rows, "ok")) != 't')
			code = EXIT_NEGATIVE;
	PQclear(rows);
	return code;
}

int
list_main(int argc, char **argv)
{
	const QuerySyntax syntax = {.help = list_help, .takes_json = true, .execute = list_locks};

	return query_command_main(&syntax, argc, argv);
}

int
status_main(int argc, char **argv)
{
	const QuerySyntax syntax = {.help = status_help, .takes_json = true, .execute = check_health};

	return query_command_main(&syntax, argc, argv);
}
