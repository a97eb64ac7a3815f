/* What list, status, watch and release share: their arguments, and one query. */
#include "cli/commands/query_command.h"

#include <getopt.h>
#include <stdio.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"

#define GO_ON (-1)

enum
{
	OPTION_JSON = 256,
	OPTION_TOKEN,
	OPTION_HELP
};

/* Returns GO_ON, or the code to exit with. */
static int
read_arguments(const QuerySyntax *syntax, int argc, char **argv, QueryCommand *command,
			   const char **conninfo)
{
	struct option options[6] = {{"dbname", required_argument, NULL, 'd'},
								{"help", no_argument, NULL, OPTION_HELP}};
	struct option *more = &options[2];
	bool forced = false;
	int64_t token;
	int option;

	if (syntax->takes_json)
		*more++ = (struct option){"json", no_argument, NULL, OPTION_JSON};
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
		else if (option == OPTION_TOKEN)
			command->token = optarg;
		else if (option == OPTION_HELP)
			return fputs(syntax->help, stdout) < 0 ? EXIT_OUTPUT : EXIT_OK;
		else
			return option_error(argv[0], option, argv);
	}

	if (syntax->takes_name && optind == argc)
		return usage_error(argv[0], "the name of a lock is missing");
	if (syntax->takes_name)
		command->name = argv[optind++];
	if (optind < argc)
		return usage_error(argv[0], "too many arguments (a database is given with -d)");
	if (command->token != NULL && !parse_number(command->token, INT64_MAX, &token))
		return usage_error(argv[0], "--token takes a token, which is a whole number");
	if (syntax->needs_force && !forced)
		return usage_error(argv[0], "this ends someone else's grant: confirm it with --force");
	return GO_ON;
}

int
query_command_main(const QuerySyntax *syntax, int argc, char **argv)
{
	QueryCommand command = {0};
	const char *conninfo = NULL;
	DbLimit limit = {0};
	DbError error;
	int code = read_arguments(syntax, argc, argv, &command, &conninfo);

	if (code != GO_ON)
		return code;
	command.db.target = db_target_create(conninfo);
	if (command.db.target == NULL)
		return EXIT_USAGE;

	limit.deadline = clock_now() + db_target_connect_time(command.db.target);
	if (db_connect(&command.db, &limit, &error) != DB_OK)
		return db_error_report(&command.db, &error);
	code = syntax->execute(&command);
	db_close(&command.db);
	return code;
}

int
query_command_ask(QueryCommand *command, const char *sql, int count, const char *const *values,
				  PGresult **result)
{
	/* Listing a million locks takes a while; connect_timeout stretches this too. */
	Millis patience = DB_ANSWER_TIME + db_target_connect_time(command->db.target);
	DbLimit limit = {.deadline = clock_now() + patience};
	DbError error;

	if (db_query(&command->db, sql, count, values, &limit, result, &error) != DB_OK)
		return db_error_report(&command->db, &error);
	return EXIT_OK;
}
