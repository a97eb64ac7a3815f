/* The arguments of lockfence run. */
#include "cli/run/options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/db/db.h"
#include "cli/run/zone.h"

#define DEFAULT_TTL 10000
#define SHORTEST_TTL 10
#define SHORTEST_GRACE 1000
#define MOST_HOLDERS 10000
#define MOST_RETRIES 10000
#define DEFAULT_RETRY_DELAY 10000

enum
{
	OPTION_OPERAND = 1,
	OPTION_TTL = 256,
	OPTION_GRACE,
	OPTION_ALSO,
	OPTION_SHARED,
	OPTION_EXCLUSIVE,
	OPTION_MAX_HOLDERS,
	OPTION_ONCE,
	OPTION_ONCE_PER,
	OPTION_AT,
	OPTION_RETRIES,
	OPTION_RETRY_DELAY,
	OPTION_MAX_TIME,
	OPTION_VERBOSE,
	OPTION_HOLDER,
	OPTION_MIN_HOLD,
	OPTION_PROGRESS_TIMEOUT,
	OPTION_PGOPTIONS,
	OPTION_HELP
};

static const struct option long_options[] = {
	{"dbname", required_argument, NULL, 'd'},
	{"ttl", required_argument, NULL, OPTION_TTL},
	{"grace", required_argument, NULL, OPTION_GRACE},
	{"also", required_argument, NULL, OPTION_ALSO},
	{"shared", no_argument, NULL, OPTION_SHARED},
	{"exclusive", no_argument, NULL, OPTION_EXCLUSIVE},
	{"max-holders", required_argument, NULL, OPTION_MAX_HOLDERS},
	{"once", required_argument, NULL, OPTION_ONCE},
	{"once-per", required_argument, NULL, OPTION_ONCE_PER},
	{"at", required_argument, NULL, OPTION_AT},
	{"retries", required_argument, NULL, OPTION_RETRIES},
	{"retry-delay", required_argument, NULL, OPTION_RETRY_DELAY},
	{"no-wait", no_argument, NULL, 'n'},
	{"nonblock", no_argument, NULL, 'n'},
	{"wait", required_argument, NULL, 'w'},
	{"timeout", required_argument, NULL, 'w'},
	{"conflict-exit-code", required_argument, NULL, 'E'},
	{"holder", required_argument, NULL, OPTION_HOLDER},
	{"min-hold", required_argument, NULL, OPTION_MIN_HOLD},
	{"max-time", required_argument, NULL, OPTION_MAX_TIME},
	{"progress-timeout", required_argument, NULL, OPTION_PROGRESS_TIMEOUT},
	{"pgoptions", no_argument, NULL, OPTION_PGOPTIONS},
	{"verbose", no_argument, NULL, OPTION_VERBOSE},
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
	"      --grace D           outlive a database outage this much longer than the\n"
	"                          lease, with the command suspended (1s to 1h, or 0\n"
	"                          for none; default: the setting lockfence.grace)\n"
	"  -n, --no-wait           give up if the lock is busy (default: queue)\n"
	"  -w, --wait D            queue, or try to connect, for no longer than this\n"
	"                          (default: try to connect for a minute)\n"
	"      --nonblock          as in flock: the same as -n\n"
	"      --timeout D         as in flock: the same as -w\n"
	"  -E, --conflict-exit-code N\n"
	"                          the exit code if the lock is busy; 0 is also silent\n"
	"      --also NAME         take this lock too: all or none; may be repeated\n"
	"  -s, --shared            run beside other shared holders\n"
	"  -x, --exclusive         run alone (the default)\n"
	"      --max-holders N     shared, with at most N holders at a time\n"
	"      --once KEY          do nothing if the run KEY is complete; it is once a\n"
	"                          command succeeds (KEY is in LOCKFENCE_RUN)\n"
	"      --once-per PERIOD   --once for this minute, hour, day, week or month\n"
	"      --at HH:MM          the local time at which a day, week or month begins\n"
	"      --retries N         if the command fails, try it up to N more times\n"
	"      --retry-delay D     after a failure, let nobody have the lock for this\n"
	"                          long (default: 10s with --retries, otherwise 0)\n"
	"      --holder TEXT       the label that others see (default: HOST:PID)\n"
	"      --min-hold D        if the command succeeds, let nobody have the\n"
	"                          lock until this long after it was granted\n"
	"      --max-time D        stop the command once it has run this long\n"
	"      --progress-timeout D\n"
	"                          stop the command if it goes this long without\n"
	"                          touching the file $LOCKFENCE_PROGRESS_FILE\n"
	"      --pgoptions         add lockfence.token to the command's PGOPTIONS;\n"
	"                          not through PgBouncer\n"
	"  -v, --verbose           say when it waits, starts, skips and releases\n"
	"  -h, --help              show this help\n"
	"\n"
	"A duration D reads 500ms, 10s, 5min or 1h30m; a bare number is seconds.\n"
	"\n"
	"The exit code is the command's own at its last try (128+N for signal N), or:\n"
	"  64 bad usage     69 no database     71 system error     75 the lock is busy\n"
	"  74 the command succeeded, but its run is not recorded     124 out of time\n"
	"  76 the lock was lost, or no progress     126 cannot execute     127 not found\n"
	"\n"
	"Examples:\n"
	"  One at a time, each waiting its turn:\n"
	"    lockfence run deploy -- ./deploy.sh\n"
	"  Once a day, though cron starts it on three machines:\n"
	"    lockfence run --once-per day --grace 5m nightly-billing -- ./bill.sh\n"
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
read_max_holders(RunOptions *options)
{
	int64_t count;

	if (!parse_number(optarg, MOST_HOLDERS, &count) || count == 0)
		return usage_error("run", "--max-holders takes a number from 1 to %d", MOST_HOLDERS);
	options->max_holders = (int) count;
	return EXIT_OK;
}

static int
read_retries(RunOptions *options)
{
	int64_t count;

	if (!parse_number(optarg, MOST_RETRIES, &count))
		return usage_error("run", "--retries takes a number from 0 to %d", MOST_RETRIES);
	options->retries = (int) count;
	return EXIT_OK;
}

static int
read_run(int option, RunOptions *options)
{
	if (options->run != NULL || options->period != NULL)
		return usage_error("run", "give one --once or --once-per, not two");
	if (option == OPTION_ONCE)
	{
		options->run = optarg;
		return *optarg == '\0' ? usage_error("run", "the key of --once is empty") : EXIT_OK;
	}
	options->period = period_named(optarg);
	if (options->period == NULL)
		return usage_error("run", "--once-per takes minute, hour, day, week or month");
	return EXIT_OK;
}

static int
read_day_start(RunOptions *options)
{
	struct tm clock = {0};
	const char *rest = strptime(optarg, "%H:%M", &clock);

	if (rest == NULL || *rest != '\0')
		return usage_error("run", "--at takes a time of day from 00:00 to 23:59");
	options->day_start = clock.tm_hour * 60 + clock.tm_min;
	return EXIT_OK;
}

static int
read_grace(RunOptions *options)
{
	int code = option_duration("run", "--grace", 0, &options->grace);

	if (code == EXIT_OK && options->grace != 0 &&
		(options->grace < SHORTEST_GRACE || options->grace > LONGEST_GRACE))
		return usage_error("run", "--grace must be 0, or at least 1s and at most 1h");
	return code;
}

/* In a crontab, psql's "-h HOST" must not pass for a job that succeeded. */
static int
show_help(int option, char **argv, RunOptions *options)
{
	if (option == 'h' && (strcmp(argv[1], "-h") != 0 || argv[2] != NULL))
		return usage_error(
			"run",
			"unknown option -h here: alone it shows the help, and a host is given as -d host=HOST");
	fputs(help, stdout);
	options->help_only = true;
	return EXIT_OK;
}

static int
read_option(int option, char **argv, RunOptions *options)
{
	switch (option)
	{
		case OPTION_OPERAND:
			if (options->names[0] != NULL)
				return usage_error("run", "put -- between the lock's name and the command");
			options->names[0] = optarg;
			return EXIT_OK;
		case 'd':
			options->conninfo = optarg;
			return EXIT_OK;
		case OPTION_TTL:
			return option_duration("run", "--ttl", SHORTEST_TTL, &options->ttl);
		case OPTION_GRACE:
			return read_grace(options);
		case OPTION_ALSO:
			options->names[options->name_count++] = optarg;
			return EXIT_OK;
		case 's':
		case OPTION_SHARED:
		case 'x':
		case OPTION_EXCLUSIVE:
			options->shared = option == 's' || option == OPTION_SHARED;
			options->exclusive = !options->shared;
			return EXIT_OK;
		case OPTION_MAX_HOLDERS:
			return read_max_holders(options);
		case OPTION_ONCE:
		case OPTION_ONCE_PER:
			return read_run(option, options);
		case OPTION_AT:
			return read_day_start(options);
		case OPTION_RETRIES:
			return read_retries(options);
		case OPTION_RETRY_DELAY:
			return option_duration("run", "--retry-delay", 0, &options->retry_delay);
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
		case OPTION_MAX_TIME:
			return option_duration("run", "--max-time", 1, &options->max_time);
		case OPTION_PROGRESS_TIMEOUT:
			return option_duration("run", "--progress-timeout", 1, &options->progress_timeout);
		case OPTION_PGOPTIONS:
			options->pgoptions = true;
			return EXIT_OK;
		case 'v':
		case OPTION_VERBOSE:
			options->verbose = true;
			return EXIT_OK;
		case 'h':
		case OPTION_HELP:
			return show_help(option, argv, options);
		default:
			return option_error("run", option, argv);
	}
}

/* Each of these is NULL unless it was given. */
static const char *
set_option(const RunOptions *options)
{
	return options->name_count > 1 ? "--also" : NULL;
}

static const char *
shared_option(const RunOptions *options)
{
	if (options->max_holders > 0)
		return "--max-holders";
	return options->shared ? "--shared" : NULL;
}

static const char *
once_option(const RunOptions *options)
{
	if (options->period != NULL)
		return "--once-per";
	return options->run != NULL ? "--once" : NULL;
}

static int
check_combination(const RunOptions *options)
{
	const char *set = set_option(options);
	const char *shared = shared_option(options);
	const char *once = once_option(options);
	const char *min_hold = options->min_hold > 0 ? "--min-hold" : NULL;
	const struct
	{
		const char *one;
		const char *other;
		const char *reason;
	} conflicts[] = {
		{shared, options->exclusive ? "--exclusive" : NULL,
		 "a lock with several holders is shared"},
		{shared, set, "the locks of a set are exclusive"},
		{shared, once, "a run has one holder at a time"},
		{shared, min_hold, "only an exclusive lock can be kept back"},
		{shared, options->pgoptions ? "--pgoptions" : NULL,
		 "a shared lock gives no right to write"},
		{set, once, "a run belongs to one lock"},
		{set, min_hold, "a set is released at once"},
	};

	for (size_t i = 0; i < COUNT_OF(conflicts); i++)
		if (conflicts[i].one != NULL && conflicts[i].other != NULL)
			return usage_error("run", "%s cannot be used with %s: %s", conflicts[i].one,
							   conflicts[i].other, conflicts[i].reason);
	return EXIT_OK;
}

static int
make_period_key(RunOptions *options)
{
	bool has_day_start = options->day_start != NOT_GIVEN;
	char *missing_zone;

	if (has_day_start && (options->period == NULL || !period_is_of_days(options->period)))
		return usage_error("run", "--at needs --once-per day, week or month");
	if (options->period == NULL)
		return EXIT_OK;

	missing_zone = zone_find_missing();
	if (missing_zone != NULL)
	{
		message(
			"this machine has no time zone \"%s\", which --once-per needs: correct TZ, or install tzdata",
			missing_zone);
		free(missing_zone);
		return EXIT_USAGE;
	}
	options->period_key =
		period_key(options->period, has_day_start ? options->day_start : 0, time(NULL));
	options->run = options->period_key.text;
	return EXIT_OK;
}

static void
set_default_holder(RunOptions *options)
{
	char host[200] = "";

	gethostname(host, sizeof(host) - 1);
	snprintf(options->default_holder, sizeof(options->default_holder), "%s:%ld", host,
			 (long) getpid());
	options->holder = options->default_holder;
}

int
run_options_read(int argc, char **argv, RunOptions *options)
{
	int option;

	*options = (RunOptions){.names = allocated(calloc((size_t) argc, sizeof(char *))),
							.name_count = 1,
							.ttl = DEFAULT_TTL,
							.day_start = NOT_GIVEN,
							.grace = NOT_GIVEN,
							.max_time = NEVER,
							.retry_delay = NOT_GIVEN,
							.wait = NEVER,
							.busy_code = EXIT_BUSY};
	set_default_holder(options);
	while ((option = getopt_long(argc, argv, "-:d:nw:E:sxvh", long_options, NULL)) != -1)
	{
		int code = read_option(option, argv, options);

		if (code != EXIT_OK || options->help_only)
			return code;
	}

	/* A name that starts with a dash is written "-- NAME -- COMMAND". */
	if (options->names[0] == NULL && optind + 1 < argc && strcmp(argv[optind + 1], "--") == 0)
	{
		options->names[0] = argv[optind];
		optind += 2;
	}
	for (int i = 0; i < options->name_count; i++)
		if (options->names[i] == NULL || *options->names[i] == '\0')
			return usage_error("run", "the name of a lock is missing");
	if (optind == argc)
		return usage_error("run", "the command is missing: write it after --");
	options->command = argv + optind;
	options->shared |= options->max_holders > 0;
	if (options->retry_delay == NOT_GIVEN)
		options->retry_delay = options->retries > 0 ? DEFAULT_RETRY_DELAY : 0;
	return check_combination(options) == EXIT_OK ? make_period_key(options) : EXIT_USAGE;
}
