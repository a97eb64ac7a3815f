/*
 * options.c
 *		The options of "lockfence serve", from its command line and its variables.
 *
 * An unknown LOCKFENCE_ variable is no error: "lockfence run" sets some, and so
 * does Kubernetes for a service of that name.
 */
#include "cli/serve/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/common/text.h"

/* At least one connection is kept for renewals and releases. */
#define MIN_POOL 2
#define MAX_POOL 256

#define VARIABLE_PREFIX "LOCKFENCE_"
#define BLANKS " \t\r\n"

enum
{
	OPTION_LISTEN = 0x100,
	OPTION_SECRET_FILE,
	OPTION_CREDENTIALS_FILE,
	OPTION_NO_AUTH,
	OPTION_ACCESS_LOG,
	OPTION_TLS_CERT,
	OPTION_TLS_KEY,
	OPTION_BEHIND_TLS_PROXY,
	OPTION_POOL,
	OPTION_TIMEOUT,
	OPTION_CLIENT_TIMEOUT
};

static const struct option long_options[] = {
	{"dbname", required_argument, NULL, 'd'},
	{"listen", required_argument, NULL, OPTION_LISTEN},
	{"secret-file", required_argument, NULL, OPTION_SECRET_FILE},
	{"credentials-file", required_argument, NULL, OPTION_CREDENTIALS_FILE},
	{"no-auth", no_argument, NULL, OPTION_NO_AUTH},
	{"access-log", required_argument, NULL, OPTION_ACCESS_LOG},
	{"tls-cert", required_argument, NULL, OPTION_TLS_CERT},
	{"tls-key", required_argument, NULL, OPTION_TLS_KEY},
	{"behind-tls-proxy", no_argument, NULL, OPTION_BEHIND_TLS_PROXY},
	{"pool", required_argument, NULL, OPTION_POOL},
	{"timeout", required_argument, NULL, OPTION_TIMEOUT},
	{"client-timeout", required_argument, NULL, OPTION_CLIENT_TIMEOUT},
	{"help", no_argument, NULL, 'h'},
	{NULL, 0, NULL, 0},
};

static const ServeOptions defaults = {
	.listen = "127.0.0.1:8432",
	.pool = 8,
	.timeout = 10000,
	.client_timeout = 30000,
};

static const char help[] =
	"lockfence serve offers the locks over HTTP.\n"
	"\n"
	"Usage:\n"
	"  lockfence serve [OPTION]...\n"
	"\n"
	"Options:\n"
	"  -d, --dbname CONNINFO    the database, named as for psql\n"
	"  --listen ADDRESS:PORT    where to listen (default 127.0.0.1:8432)\n"
	"  --secret-file FILE       require the file's text as a bearer secret\n"
	"  --credentials-file FILE  or a secret from its lines of \"ROLE SECRET\", and act as that role\n"
	"  --no-auth                or no secret: every local user acts as the database role\n"
	"  --access-log FILE        append a line of JSON for each request; - is the standard output\n"
	"  --tls-cert FILE          serve HTTPS with this PEM certificate chain\n"
	"  --tls-key FILE           and this PEM private key\n"
	"  --behind-tls-proxy       a proxy in front supplies TLS\n"
	"  --pool N                 database connections (default 8)\n"
	"  --timeout D              how long the database may take (default 10s)\n"
	"  --client-timeout D       how long a client may take over a request, or idle (default 30s)\n"
	"  -h, --help               show this help\n"
	"\n"
	"It starts only with --secret-file, --credentials-file or --no-auth.\n"
	"An address other than loopback needs a secret, and TLS or --behind-tls-proxy.\n"
	"Secrets and certificates are read again when they change. SIGHUP reopens the access log.\n"
	"Each option has a variable, such as LOCKFENCE_SECRET_FILE=FILE or LOCKFENCE_NO_AUTH=true.\n"
	"\n"
	"Example:\n"
	"  lockfence serve -d app --no-auth &\n"
	"  curl http://127.0.0.1:8432/v1/locks/nightly-billing \\\n"
	"    -H 'Content-Type: application/json' -d '{\"holder\": \"worker-a\", \"seconds\": 10}'\n";

static int
read_pool(const char *name, int *pool)
{
	int64_t value;

	if (!parse_number(optarg, MAX_POOL, &value) || value < MIN_POOL)
		return usage_error("serve", "%s must be a number from %d to %d", name, MIN_POOL, MAX_POOL);
	*pool = (int) value;
	return EXIT_OK;
}

/* The value is in optarg. The name is the option's or the variable's, for messages. */
static int
read_option(ServeOptions *options, int option, const char *name)
{
	switch (option)
	{
		case 'd':
			options->conninfo = optarg;
			return EXIT_OK;
		case OPTION_LISTEN:
			options->listen = optarg;
			return EXIT_OK;
		case OPTION_SECRET_FILE:
			options->secret_file = optarg;
			return EXIT_OK;
		case OPTION_CREDENTIALS_FILE:
			options->credentials_file = optarg;
			return EXIT_OK;
		case OPTION_NO_AUTH:
			options->no_auth = true;
			return EXIT_OK;
		case OPTION_ACCESS_LOG:
			options->access_log = optarg;
			return EXIT_OK;
		case OPTION_TLS_CERT:
			options->tls_cert = optarg;
			return EXIT_OK;
		case OPTION_TLS_KEY:
			options->tls_key = optarg;
			return EXIT_OK;
		case OPTION_BEHIND_TLS_PROXY:
			options->behind_tls_proxy = true;
			return EXIT_OK;
		case OPTION_POOL:
			return read_pool(name, &options->pool);
		case OPTION_TIMEOUT:
			return option_duration("serve", name, 1, &options->timeout);
		case OPTION_CLIENT_TIMEOUT:
			return option_duration("serve", name, 1, &options->client_timeout);
		default:
			fputs(help, stdout);
			options->help_shown = true;
			return EXIT_OK;
	}
}

static bool
is_one_of(const char *word, const char *const words[4])
{
	for (int i = 0; i < 4; i++)
	{
		if (strcasecmp(word, words[i]) == 0)
			return true;
	}
	return false;
}

/* A value that came from a file often ends in a line break. NULL if nothing else is there. */
static char *
trimmed_variable(const char *name)
{
	const char *value = getenv(name);

	if (value == NULL || value[strspn(value, BLANKS)] == '\0')
		return NULL;
	return text_trimmed(value, BLANKS);
}

static int
read_variable(ServeOptions *options, size_t index)
{
	static const char *const yes[] = {"true", "yes", "on", "1"};
	static const char *const no[] = {"false", "no", "off", "0"};

	/* The options point into these for as long as the program runs. */
	static char *values[COUNT_OF(long_options)];
	const struct option *option = &long_options[index];
	char name[64];

	snprintf(name, sizeof(name), VARIABLE_PREFIX "%s", option->name);
	for (char *letter = name; *letter != '\0'; letter++)
		*letter = (char) (*letter == '-' ? '_' : toupper((unsigned char) *letter));
	optarg = values[index] = trimmed_variable(name);

	if (optarg == NULL || (option->has_arg == no_argument && is_one_of(optarg, no)))
		return EXIT_OK;
	if (option->has_arg == no_argument && !is_one_of(optarg, yes))
		return usage_error("serve", "%s must be true or false", name);
	return read_option(options, option->val, name);
}

/* Notes in is_given which of long_options it has read. */
static int
read_command_line(ServeOptions *options, int argc, char **argv, bool *is_given)
{
	int option;

	while ((option = getopt_long(argc, argv, ":d:h", long_options, NULL)) != -1)
	{
		size_t index = 0;
		char name[64];
		int code;

		while (long_options[index].name != NULL && long_options[index].val != option)
			index++;
		if (long_options[index].name == NULL)
			return option_error("serve", option, argv);
		is_given[index] = true;
		snprintf(name, sizeof(name), "--%s", long_options[index].name);
		code = read_option(options, option, name);
		if (code != EXIT_OK || options->help_shown)
			return code;
	}
	if (optind < argc)
		return usage_error("serve", "serve takes only options; name the database with -d");
	return EXIT_OK;
}

/* Loopback is open to every user of the machine, so going without secrets must be asked for. */
static int
check_authentication(const ServeOptions *options)
{
	bool has_secrets = options->secret_file != NULL || options->credentials_file != NULL;

	if (!has_secrets && !options->no_auth)
		return usage_error("serve",
						   "serve needs --secret-file or --credentials-file, or else --no-auth, "
						   "which lets every user of this machine act as the database role");
	if (has_secrets && options->no_auth)
		return usage_error("serve",
						   "--no-auth cannot be given with --secret-file or --credentials-file, "
						   "as options or as LOCKFENCE_ variables");
	if (options->behind_tls_proxy && options->no_auth)
		return usage_error("serve", "--behind-tls-proxy needs --secret-file or --credentials-file");
	return EXIT_OK;
}

int
serve_options_parse(ServeOptions *options, int argc, char **argv)
{
	bool is_given[COUNT_OF(long_options)] = {false};
	int code;

	*options = defaults;
	code = read_command_line(options, argc, argv, is_given);
	for (size_t i = 0; long_options[i].name != NULL && code == EXIT_OK && !options->help_shown; i++)
	{
		if (!is_given[i] && long_options[i].val != 'h')
			code = read_variable(options, i);
	}
	if (code != EXIT_OK || options->help_shown)
		return code;
	if ((options->tls_cert == NULL) != (options->tls_key == NULL))
		return usage_error("serve", "--tls-cert and --tls-key must be given together");
	return check_authentication(options);
}
