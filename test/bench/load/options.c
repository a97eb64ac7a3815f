/* The load driver's command line. */
#include "options.h"

#include <err.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

static const char usage[] =
	"usage: load --dbname CONNINFO [--acquire SQL --release SQL] [--repeat SQL]\n"
	"  [--names own|shared|unique|serial] [--clients N] [--yield]\n"
	"  [--count N] [--seconds S] [--warm-up S]";

static const struct option known_options[] = {
	{"dbname", required_argument, NULL, 'd'},
	{"acquire", required_argument, NULL, 'a'},
	{"release", required_argument, NULL, 'r'},
	{"repeat", required_argument, NULL, 'p'},
	{"names", required_argument, NULL, 'n'},
	{"clients", required_argument, NULL, 'c'},
	{"count", required_argument, NULL, 't'},
	{"seconds", required_argument, NULL, 's'},
	{"warm-up", required_argument, NULL, 'w'},
	{"yield", no_argument, NULL, 'y'},
	{NULL, 0, NULL, 0},
};

static double
parse_number(const char *text)
{
	char *end = NULL;
	double value = strtod(text, &end);

	if (end == text || *end != '\0' || !(value >= 0 && value <= INT32_MAX))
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
		case 'd':
			options->conninfo = value;
			break;
		case 'a':
			options->acquire = value;
			break;
		case 'r':
			options->release = value;
			break;
		case 'p':
			options->repeat = value;
			break;
		case 'n':
			options->naming = parse_naming(value);
			break;
		case 'c':
			options->clients = (int) parse_number(value);
			break;
		case 't':
			options->count = (int64_t) parse_number(value);
			break;
		case 's':
			options->seconds = parse_number(value);
			break;
		case 'w':
			options->warm_up = parse_number(value);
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
	Options options = {.naming = NAMING_OWN, .clients = 1};
	int letter;

	while ((letter = getopt_long(argc, argv, "", known_options, NULL)) != -1)
		set_option(&options, letter, optarg);

	if (optind != argc || !options.conninfo || options.clients < 1 ||
		!options.acquire != !options.release || (!options.acquire && !options.repeat))
		errx(EX_USAGE, "%s", usage);
	return options;
}
