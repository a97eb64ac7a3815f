/*
 * serve.c
 *		"lockfence serve": start, housekeeping and shutdown.
 *
 * daemon.c receives requests; head.c, access.c and request.c check them; routes.c
 * picks a handler; gather.c and waiters.c join its SQL with that of other
 * requests; and call.c runs it on a connection from pool.c.
 * Nothing about a lock is kept here, so any number of servers can run.
 */
#include "cli/serve/serve.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/serve/access_log.h"
#include "cli/serve/call.h"
#include "cli/serve/clients.h"
#include "cli/serve/credentials.h"
#include "cli/serve/drain.h"
#include "cli/serve/endpoint.h"
#include "cli/serve/health.h"
#include "cli/serve/listener.h"
#include "cli/serve/reload.h"
#include "cli/serve/waiters.h"

/* Each client has a thread. One call may name all the waiters, and takes 10,000 names. */
#define MAX_WAITERS 8000
#define MAX_CLIENTS (MAX_WAITERS + SPARE_CLIENTS)
#define SPARE_CLIENTS 1000
#define MIN_CLIENTS 16
#define HOUSEKEEPING_INTERVAL 500
#define DRAIN_INTERVAL 50

static atomic_bool reload_is_due;

static void
ask_for_reload(int signal_number)
{
	(void) signal_number;
	reload_is_due = true;
}

static bool
handle_signals(void)
{
	const struct sigaction reload = {.sa_handler = ask_for_reload, .sa_flags = SA_RESTART};

	return drain_on_signals() && sigaction(SIGHUP, &reload, NULL) == 0;
}

/* The rest of the connections are spare, so that holders can still make one. */
static int
waiters_among(int clients)
{
	return clients >= 2 * SPARE_CLIENTS ? clients - SPARE_CLIENTS : clients / 2;
}

/* Returns how many clients there are descriptors for, after asking for enough. */
static int
reserve_descriptors(const ServeOptions *options, const DbTarget *target)
{
	/* Making a database connection takes a pipe, and a socket for each host. */
	int others = 16 + options->pool * (2 + db_target_host_count(target));
	rlim_t wanted = (rlim_t) others + 2 * (rlim_t) MAX_CLIENTS;
	struct rlimit limit;
	int clients;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
		return MAX_CLIENTS;
	limit.rlim_cur = limit.rlim_max < wanted ? limit.rlim_max : wanted;
	if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
		getrlimit(RLIMIT_NOFILE, &limit);

	clients = ((int) limit.rlim_cur - others) / 2;
	if (clients < MIN_CLIENTS)
		clients = MIN_CLIENTS;
	if (clients < MAX_CLIENTS)
		message("warning: the limit on open files leaves room for only %d clients, "
				"of which %d may wait",
				clients, waiters_among(clients));
	return clients;
}

static void
announce(const ServeOptions *options, int listener)
{
	char *address = listener_describe(listener);

	message("listening on %s://%s", options->tls_cert != NULL ? "https" : "http", address);
	free(address);
}

static void
run_until_shutdown(const ServeOptions *options)
{
	struct pollfd drain = drain_event();

	while (poll_until(&drain, 1, clock_now() + HOUSEKEEPING_INTERVAL) == 0)
	{
		bool is_asked = atomic_exchange(&reload_is_due, false);

		clients_cut_overdue(false);
		pool_close_ended();
		endpoint_tidy();
		if (is_asked)
			access_log_reopen();
		reload_files(options, is_asked);
	}
}

/* The first pause lets a request that is already on the wire begin. */
static void
drain(void)
{
	endpoint_refuse_newcomers();
	message("shutting down: finishing the requests in progress");
	do
		poll_until(NULL, 0, clock_now() + DRAIN_INTERVAL);
	while (clients_cut_overdue(true) > 0);
	endpoint_close();
}

static int
serve(const ServeOptions *options, const DbTarget *target, int listener)
{
	int clients = reserve_descriptors(options, target);
	Problem problem;

	clients_init(clients, options->client_timeout);
	waiters_init(waiters_among(clients));
	call_init(options->timeout);
	health_init(options->timeout);
	json_object_seed(0);

	/* A connection that was cut counts for the library until its thread has ended. */
	if (!endpoint_open(options, listener, 2 * clients))
		return options->tls_cert != NULL ? EXIT_USAGE : EXIT_SYSTEM;
	announce(options, listener);
	if (!can_grant(&problem))
		message("requests will fail until the database can grant locks");

	run_until_shutdown(options);
	drain();
	health_close();
	pool_close();
	return EXIT_OK;
}

static int
check_exposure(const ServeOptions *options, const struct addrinfo *address)
{
	bool encrypted = options->tls_cert != NULL || options->behind_tls_proxy;

	if (address_is_loopback(address->ai_addr) || (encrypted && !options->no_auth))
		return EXIT_OK;
	return usage_error(
		"serve",
		"%s is not a loopback address, so it needs --secret-file or "
		"--credentials-file, and either --tls-cert and --tls-key or --behind-tls-proxy",
		options->listen);
}

static int
listen_and_serve(const ServeOptions *options, const struct addrinfo *address)
{
	DbTarget *target = db_target_create(options->conninfo);
	int listener;

	if (target == NULL)
		return EXIT_USAGE;
	pool_init(target, options->pool);
	listener = handle_signals() ? listener_open(address) : -1;
	if (listener >= 0)
		return serve(options, target, listener);
	message("could not listen on %s: %s", options->listen, strerror(errno));
	return EXIT_SYSTEM;
}

static bool
open_files(const ServeOptions *options)
{
	reload_init(options);
	return credentials_load(options) && access_log_open(options->access_log);
}

int
serve_main(int argc, char **argv)
{
	ServeOptions options;
	struct addrinfo *address;
	int code = serve_options_parse(&options, argc, argv);

	if (code != EXIT_OK || options.help_shown)
		return code;
	address = listener_resolve(options.listen);
	if (address == NULL)
		return EXIT_USAGE;

	code = check_exposure(&options, address);
	if (code == EXIT_OK)
		code = open_files(&options) ? listen_and_serve(&options, address) : EXIT_USAGE;
	freeaddrinfo(address);
	return code;
}
