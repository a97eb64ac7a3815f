/* The lockfence program: picks the command. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/common/exit_code.h"
#include "cli/common/init_process.h"
#include "cli/common/message.h"
#include "cli/db/db.h"
#include "cli/run/run.h"

#ifdef WITH_HTTP
#include "cli/serve/serve.h"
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
	{"run", run_main},		   {"list", list_main},		{"status", status_main},
	{"history", history_main}, {"watch", watch_main},	{"release", release_main},
	{"runs", runs_main},	   {"forget", forget_main}, {"serve", serve_main},
};

static const char help[] =
	"lockfence runs commands under lease locks that are kept in PostgreSQL.\n"
	"\n"
	"Usage:\n"
	"  lockfence run [OPTIONS] NAME -- COMMAND [ARG...]   run a command under a lock\n"
	"  lockfence list [--json] [PREFIX]                   show the locks\n"
	"  lockfence status [--json]                          check the deployment\n"
	"  lockfence history [--json] [NAME]                  show how grants ended\n"
	"  lockfence runs [--json] [NAME]                     show runs and attempts\n"
	"  lockfence forget NAME RUN                          let a run happen again\n"
	"  lockfence watch [--json] NAME                      follow a lock's holder\n"
	"  lockfence release --force NAME                     end anyone's grant\n"
	"  lockfence serve [OPTIONS]                          offer the locks over HTTP\n"
	"  lockfence COMMAND --help\n"
	"  lockfence --version\n"
	"\n"
	"Every command connects as psql does, to the primary: with -d CONNINFO, the PG*\n"
	"variables, and the service and password files.\n"
	"\n"
	"Examples:\n"
	"  lockfence run nightly-billing -- ./bill.sh\n"
	"  lockfence run --once-per day --grace 5m nightly-billing -- ./bill.sh\n"
	"  lockfence list -d 'host=db1,db2,db3 dbname=app'\n";

/*
 * A closed standard stream would lend its number to a socket or a pipe.  The
 * stand-in fails as the closed one does, and a command does not inherit it.
 */
static void
reserve_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
			_exit(EXIT_SYSTEM);
}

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
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "help") == 0 ||
		(strcmp(argv[1], "-h") == 0 && argc == 2))
	{
		fputs(help, stdout);
		return EXIT_OK;
	}
	for (size_t i = 0; i < COUNT_OF(commands); i++)
		if (strcmp(argv[1], commands[i].name) == 0)
			return commands[i].main(argc - 1, argv + 1);
	return usage_error(NULL, "the first argument must be run, list, status, history, runs, forget, "
							 "watch, release or serve");
}

int
main(int argc, char **argv)
{
	int code;

	reserve_standard_streams();
	init_process_split_off();
	code = dispatch(argc, argv);
	if (fflush(stdout) != 0 || ferror(stdout))
	{
		message("could not write the output: %s", strerror(errno));
		code = EXIT_OUTPUT;
	}

	/* The exit handlers of the TLS library must not run under a thread that uses it. */
	if (db_attempts_linger())
		_exit(code);
	return code;
}
