/* What the commands other than run and serve share: their arguments, and one query. */
#include "cli/commands/query_command.h"

#include <getopt.h>
#include <stdio.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"

#define GO_ON (-1)

enum
{
	OPTION_JSON = 256,
	OPTION_STANDBY,
	OPTION_NO_JOBS,
	OPTION_TOKEN,
	OPTION_HELP
};

/* Reads what follows the options.  Returns GO_ON, or EXIT_USAGE after a message. */
static int
read_operands(NameArgument expected, int argc, char **argv, QueryCommand *command)
{
	if (expected != NAME_NONE && optind < argc)
		command->name = argv[optind++];
	if (expected == NAME_AND_RUN && optind < argc)
		command->run = argv[optind++];

	if ((expected == NAME_REQUIRED || expected == NAME_AND_RUN) && command->name == NULL)
		return usage_error(argv[0], "the name of a lock is missing");
	if (expected == NAME_AND_RUN && command->run == NULL)
		return usage_error(argv[0], "the key of a run is missing: \"lockfence runs\" shows them");
	if (optind < argc)
		return usage_error(argv[0], "too many arguments (a database is given with -d)");
	return GO_ON;
}

/* Returns GO_ON, or the code to exit with. */
static int
read_arguments(const QuerySyntax *syntax, int argc, char **argv, QueryCommand *command,
			   const char **conninfo)
{
	struct option options[8] = {{"dbname", required_argument, NULL, 'd'},
								{"help", no_argument, NULL, OPTION_HELP}};
	struct option *more = &options[2];
	bool forced = false;
	int64_t token;
	int option;

	if (syntax->takes_json)
		*more++ = (struct option){"json", no_argument, NULL, OPTION_JSON};
	if (syntax->reads_views)
		*more++ = (struct option){"standby", no_argument, NULL, OPTION_STANDBY};
	if (syntax->takes_no_jobs)
		*more++ = (struct option){"no-jobs", no_argument, NULL, OPTION_NO_JOBS};
	if (syntax->needs_force)
	{
		*more++ = (struct option){"force", no_argument, NULL, 'f'};
		*more = (struct option){"token", required_argument, NULL, OPTION_TOKEN};
	}

	while ((option = getopt_long(argc, argv, ":d:", options, NULL)) != -1)
	{
		if (option == 'd')
			*conninfo = optarg;
		else if (option == 'f')
			forced = true;
		else if (option == OPTION_JSON)
			command->json = true;
		else if (option == OPTION_STANDBY)
			command->accepts_standby = true;
		else if (option == OPTION_NO_JOBS)
			command->skips_jobs = true;
		else if (option == OPTION_TOKEN)
			command->token = optarg;
		else if (option == OPTION_HELP)
			return fputs(syntax->help, stdout) < 0 ? EXIT_OUTPUT : EXIT_OK;
		else
			return option_error(argv[0], option, argv);
	}

	if (read_operands(syntax->name, argc, argv, command) != GO_ON)
		return EXIT_USAGE;
	if (command->token != NULL && !parse_number(command->token, INT64_MAX, &token))
		return usage_error(argv[0], "--token takes a token, which is a whole number");
	if (syntax->needs_force && !forced)
		return usage_error(argv[0], "this ends someone else's grant: confirm it with --force");
	return GO_ON;
}

static DbLimit
connect_limit(const QueryCommand *command)
{
	return (DbLimit){.deadline = clock_now() + db_target_connect_time(command->db.target)};
}

static int
connect_for(const QuerySyntax *syntax, QueryCommand *command)
{
	DbLimit limit = connect_limit(command);
	DbError error;

	if (db_connect(&command->db, &limit, &error) == DB_OK)
		return EXIT_OK;

	limit = connect_limit(command);
	if (!syntax->reads_views || db_fall_back_to_standby(&command->db, &limit, &error) != DB_OK)
		return db_error_report(&command->db, &error);

	command->on_standby = true;
	if (!command->accepts_standby)
		(void) db_error_report(&command->db, &error);
	message("no primary was found: %s, port %s, is a standby, and its views may be out of date",
			PQhost(command->db.conn), PQport(command->db.conn));
	return EXIT_OK;
}

int
query_command_main(const QuerySyntax *syntax, int argc, char **argv)
{
	QueryCommand command = {.db.takes_any_version = syntax->takes_any_version};
	const char *conninfo = NULL;
	int code = read_arguments(syntax, argc, argv, &command, &conninfo);

	if (code != GO_ON)
		return code;
	command.db.target = db_target_create(conninfo);
	if (command.db.target == NULL)
		return EXIT_USAGE;

	code = connect_for(syntax, &command);
	if (code == EXIT_OK)
		code = syntax->execute(&command);
	db_close(&command.db);
	return command.on_standby && !command.accepts_standby ? EXIT_NO_DATABASE : code;
}

DbLimit
query_command_limit(const QueryCommand *command)
{
	DbLimit limit = connect_limit(command);

	/* Listing a million locks takes a while; connect_timeout stretches this too. */
	limit.deadline += DB_ANSWER_TIME;
	return limit;
}

PGresult *
query_command_try(QueryCommand *command, const char *sql, int count, const char *const *values,
				  DbError *error)
{
	DbLimit limit = query_command_limit(command);
	PGresult *result = NULL;

	(void) db_query(&command->db, sql, count, values, &limit, &result, error);
	return result;
}

int
query_command_ask(QueryCommand *command, const char *sql, int count, const char *const *values,
				  PGresult **result)
{
	DbError error;

	*result = query_command_try(command, sql, count, values, &error);
	return *result != NULL ? EXIT_OK : db_error_report(&command->db, &error);
}
