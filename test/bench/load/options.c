/* The load driver's command line. */
#include "options.h"

#include <err.h>
#include <getopt.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "protocol.h"

static const char usage[] =
	"usage: load --postgres CONNINFO | --etcd PORT | --redis PORT [--replicas N]\n"
	"  | --zookeeper HOST:PORT\n"
	"  [--acquire CALL | --enqueue CALL] [--work CALL] [--release CALL] [--repeat CALL]\n"
	"  [--names own|shared|unique|serial] [--connections N [--gather N]]\n"
	"  [--clients N] [--batch N] [--sets N] [--count N] [--handoffs] [--yield]";

static const struct option known_options[] = {
	{"postgres", required_argument, NULL, 'P'},
	{"etcd", required_argument, NULL, 'E'},
	{"redis", required_argument, NULL, 'R'},
	{"zookeeper", required_argument, NULL, 'Z'},
	{"replicas", required_argument, NULL, 'w'},
	{"acquire", required_argument, NULL, 'a'},
	{"enqueue", required_argument, NULL, 'e'},
	{"work", required_argument, NULL, 'W'},
	{"release", required_argument, NULL, 'r'},
	{"repeat", required_argument, NULL, 'p'},
	{"names", required_argument, NULL, 'n'},
	{"clients", required_argument, NULL, 'c'},
	{"connections", required_argument, NULL, 'C'},
	{"gather", required_argument, NULL, 'g'},
	{"batch", required_argument, NULL, 'b'},
	{"sets", required_argument, NULL, 's'},
	{"count", required_argument, NULL, 't'},
	{"handoffs", no_argument, NULL, 'h'},
	{"yield", no_argument, NULL, 'y'},
	{NULL, 0, NULL, 0},
};

double
parse_number(const char *text)
{
	char *end = NULL;
	double value = strtod(text, &end);

	if (end == text || (*end != '\0' && *end != '\n') || !(value >= 0 && value <= INT32_MAX))
		errx(EX_USAGE, "\"%s\" is not a number from 0 to %d", text, INT32_MAX);
	return value;
}

static Naming
parse_naming(const char *text)
{
	static const char *const words[] = {
		[NAMING_OWN] = "own",
		[NAMING_SHARED] = "shared",
		[NAMING_UNIQUE] = "unique",
		[NAMING_SERIAL] = "serial",
	};

	for (int naming = NAMING_OWN; naming <= NAMING_SERIAL; naming++)
		if (strcmp(text, words[naming]) == 0)
			return (Naming) naming;
	errx(EX_USAGE, "%s", usage);
}

static void
set_option(Options *options, int letter, const char *value)
{
	switch (letter)
	{
		case 'P':
			options->protocol = &postgres_protocol;
			options->address = value;
			break;
		case 'E':
			options->protocol = &etcd_protocol;
			options->address = value;
			break;
		case 'R':
			options->protocol = &redis_protocol;
			options->address = value;
			break;
		case 'Z':
			options->protocol = &zookeeper_protocol;
			options->address = value;
			break;
		case 'w':
			options->replicas = (int) parse_number(value);
			break;
		case 'a':
			options->calls[CALL_ACQUIRE] = value;
			break;
		case 'e':
			options->calls[CALL_ACQUIRE] = value;
			options->enqueues = true;
			break;
		case 'W':
			options->calls[CALL_WORK] = value;
			break;
		case 'r':
			options->calls[CALL_RELEASE] = value;
			break;
		case 'p':
			options->calls[CALL_REPEAT] = value;
			break;
		case 'n':
			options->naming = parse_naming(value);
			break;
		case 'c':
			options->clients = (int) parse_number(value);
			break;
		case 'C':
			options->connections = (int) parse_number(value);
			break;
		case 'g':
			options->gather = (int) parse_number(value);
			break;
		case 'b':
			options->batch = (int) parse_number(value);
			break;
		case 's':
			options->sets = (int) parse_number(value);
			break;
		case 't':
			options->count = (int) parse_number(value);
			break;
		case 'h':
			options->handoffs = true;
			break;
		case 'y':
			options->yield = true;
			break;
		default:
			errx(EX_USAGE, "%s", usage);
	}
}

Options
options_parse(int argc, char **argv)
{
	Options options = {.naming = NAMING_OWN, .clients = 1, .gather = 1, .batch = 1, .sets = 1};
	int letter;

	while ((letter = getopt_long(argc, argv, "", known_options, NULL)) != -1)
		set_option(&options, letter, optarg);

	if (optind != argc || !options.protocol || options.clients < 1 || options.batch < 1 ||
		options.sets < 1 || options.gather < 1 ||
		(options.connections > 0 && (options.batch > 1 || options.calls[CALL_REPEAT])) ||
		(options.calls[CALL_WORK] && (options.connections > 0 || options.calls[CALL_REPEAT])) ||
		!(options.calls[CALL_REPEAT] ||
		  (options.calls[CALL_ACQUIRE] && options.calls[CALL_RELEASE])))
		errx(EX_USAGE, "%s", usage);
	return options;
}
