/* The arguments of lockfence run. */
#include "cli/run/options.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"

#define DEFAULT_TTL 10000
#define SHORTEST_TTL 10

enum
{
	OPTION_OPERAND = 1,
	OPTION_TTL = 256,
	OPTION_HOLDER,
	OPTION_MIN_HOLD,
	OPTION_PROGRESS_TIMEOUT,
	OPTION_PGOPTIONS,
	OPTION_HELP
};

static const struct option long_options[] = {
	{"dbname", required_argument, NULL, 'd'},
	{"ttl", required_argument, NULL, OPTION_TTL},
	{"no-wait", no_argument, NULL, 'n'},
	{"wait", required_argument, NULL, 'w'},
	{"conflict-exit-code", required_argument, NULL, 'E'},
	{"holder", required_argument, NULL, OPTION_HOLDER},
	{"min-hold", required_argument, NULL, OPTION_MIN_HOLD},
	{"progress-timeout", required_argument, NULL, OPTION_PROGRESS_TIMEOUT},
	{"pgoptions", no_argument, NULL, OPTION_PGOPTIONS},
	{"help", no_argument, NULL, OPTION_HELP},
	{0},
};

static const char help[] =
	"Runs a command under a lock, and stops it before the lease can run out.\n"
	"The command finds its lock in LOCKFENCE_NAME and LOCKFENCE_TOKEN.\n"
	"\n"
	"Usage:\n"
	"  lockfence run [OPTIONS] NAME -- COMMAND [ARG...]\n"
	"\n"
	"Options:\n" HELP_DBNAME
	"      --ttl D             the lease, renewed at a third of it (default: 10s)\n"
	"  -n, --no-wait           give up if the lock is busy (default: queue)\n"
	"  -w, --wait D            queue for no longer than this\n"
	"  -E, --conflict-exit-code N\n"
	"                          the exit code if the lock is busy; 0 is also silent\n"
	"      --holder TEXT       the label that others see (default: HOST:PID)\n"
	"      --min-hold D        if the command exits with 0, let nobody have the\n"
	"                          lock until this long after it was granted\n"
	"      --progress-timeout D\n"
	"                          stop the command if it goes this long without\n"
	"                          touching the file $LOCKFENCE_PROGRESS_FILE\n"
	"      --pgoptions         add lockfence.token to the command's PGOPTIONS\n"
	"\n"
	"A duration D reads 500ms, 10s, 5min or 1h30m; a bare number is seconds.\n"
	"\n"
	"The exit code is the command's own (128+N for signal N), or:\n"
	"  64 bad usage     69 no database     71 system error     75 the lock is busy\n"
	"  76 the lock was lost, or no progress     126 cannot execute     127 not found\n"
	"\n"
	"Examples:\n"
	"  One at a time, each waiting its turn:\n"
	"    lockfence run deploy -- ./deploy.sh\n"
	"  Once, though cron starts it on three machines:\n"
	"    lockfence run -n -E 0 --min-hold 5m nightly-billing -- ./bill.sh\n"
	"  An unchanged script whose writes to protected tables are fenced:\n"
	"    lockfence run --pgoptions nightly-report -- psql -f report.sql\n";

static int
read_busy_code(RunOptions *options)
{
	int64_t code;

	if (!parse_number(optarg, 255, &code))
		return usage_error("run", "--conflict-exit-code takes a number from 0 to 255");
	options->busy_code = (int) code;
	return EXIT_OK;
}

static int
read_option(int option, char **argv, RunOptions *options)
{
	switch (option)
	{
		case OPTION_OPERAND:
			if (options->name != NULL)
				return usage_error("run", "put -- between the lock's name and the command");
			options->name = optarg;
			return EXIT_OK;
		case 'd':
			options->conninfo = optarg;
			return EXIT_OK;
		case OPTION_TTL:
			return option_duration("run", "--ttl", SHORTEST_TTL, &options->ttl);
		case 'n':
			options->wait = 0;
			return EXIT_OK;
		case 'w':
			return option_duration("run", "--wait", 0, &options->wait);
		case 'E':
			return read_busy_code(options);
		case OPTION_HOLDER:
			options->holder = optarg;
			return EXIT_OK;
		case OPTION_MIN_HOLD:
			return option_duration("run", "--min-hold", 0, &options->min_hold);
		case OPTION_PROGRESS_TIMEOUT:
			return option_duration("run", "--progress-timeout", 1, &options->progress_timeout);
		case OPTION_PGOPTIONS:
			options->pgoptions = true;
			return EXIT_OK;
		case OPTION_HELP:
			fputs(help, stdout);
			options->help_only = true;
			return EXIT_OK;
		default:
			return option_error("run", option, argv);
	}
}

int
run_options_read(int argc, char **argv, RunOptions *options)
{
	int option;

	*options = (RunOptions){.ttl = DEFAULT_TTL, .wait = NEVER, .busy_code = EXIT_BUSY};
	while ((option = getopt_long(argc, argv, "-:d:nw:E:", long_options, NULL)) != -1)
	{
		int code = read_option(option, argv, options);

		if (code != EXIT_OK || options->help_only)
			return code;
	}

	/* A name that starts with a dash is written "-- NAME -- COMMAND". */
	if (options->name == NULL && optind + 1 < argc && strcmp(argv[optind + 1], "--") == 0)
	{
		options->name = argv[optind];
		optind += 2;
	}
	if (options->name == NULL || *options->name == '\0')
		return usage_error("run", "the name of a lock is missing");
	if (optind == argc)
		return usage_error("run", "the command is missing: write it after --");
	options->command = argv + optind;
	return EXIT_OK;
}
