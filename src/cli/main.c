/* The lockfence program: picks the command. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "db.h"
#include "exit_code.h"
#include "message.h"

#if defined(WITH_HTTP) && __has_include("serve/serve.h")
#include "serve/serve.h"
#else
static int
serve_main(int argc, char **argv)
{
	(void) argc;
	(void) argv;
	message("this build has no HTTP server: install the development files of libmicrohttpd and "
			"jansson, and build with \"make with_http=yes\"");
	return EXIT_USAGE;
}
#endif

static const struct
{
	const char *name;
	int (*main)(int argc, char **argv);
} commands[] = {
	{"serve", serve_main},
};

static int
dispatch(int argc, char **argv)
{
	if (argc < 2)
		return usage_error(NULL, "no command given");
	if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0)
	{
		puts("lockfence " LOCKFENCE_VERSION);
		return EXIT_OK;
	}
	for (size_t i = 0; i < COUNT_OF(commands); i++)
		if (strcmp(argv[1], commands[i].name) == 0)
			return commands[i].main(argc - 1, argv + 1);
	return usage_error(NULL, "unknown command");
}

int
main(int argc, char **argv)
{
	int code = dispatch(argc, argv);

	fflush(stdout);

	/* The exit handlers of the TLS library must not run under a thread that uses it. */
	if (db_attempts_linger())
		_exit(code);
	return code;
}
