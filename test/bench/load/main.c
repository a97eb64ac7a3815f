/*
 * The load driver for every side of the benchmark that runs in PostgreSQL.
 *
 * pgbench can neither tell a handoff from a client taking back its own lock nor time a cycle of
 * several tries. Like pgbench, this serves many connections from few threads, which leaves the
 * processors to the server. SIGTERM ends a run early, with its result.
 */
#include <err.h>
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client.h"

#define CORES_PER_THREAD 4

typedef struct Group
{
	pthread_t thread;
	Client *clients;
	int size;
} Group;

static Run run;

static void
request_stop(int signal_number)
{
	(void) signal_number;
	run.stopping = true;
}

static void *
allocate(int count, size_t size)
{
	void *memory = calloc((size_t) count, size);

	if (!memory)
		err(EXIT_FAILURE, "calloc");
	return memory;
}

/* Sleeps until a reply arrives or a sleeper is due. False if every client is done. */
static bool
await_events(const Group *group, struct pollfd *sockets)
{
	double wake_at = INFINITY;
	bool busy = false;
	struct timespec timeout = {0};

	for (int i = 0; i < group->size; i++)
	{
		const Client *client = &group->clients[i];
		bool expects_reply = client->step != STEP_SLEEP && client->step != STEP_DONE;

		sockets[i] = (struct pollfd){expects_reply ? PQsocket(client->conn) : -1, POLLIN, 0};
		if (client->step == STEP_SLEEP)
			wake_at = fmin(wake_at, client->wake_at);
		if (client->step != STEP_DONE)
			busy = true;
	}
	if (!busy)
		return false;

	if (isfinite(wake_at))
		timeout.tv_nsec = lround(fmax(wake_at - monotonic_now(), 0) * 1e9);
	if (ppoll(sockets, (nfds_t) group->size, isfinite(wake_at) ? &timeout : NULL, NULL) < 0 &&
		errno != EINTR)
		err(EXIT_FAILURE, "ppoll");
	return true;
}

static void *
serve_group(void *argument)
{
	const Group *group = argument;
	struct pollfd *sockets = allocate(group->size, sizeof(*sockets));

	while (await_events(group, sockets))
	{
		double now = monotonic_now();

		for (int i = 0; i < group->size; i++)
		{
			Client *client = &group->clients[i];

			if (sockets[i].revents != 0)
				client_read(client);
			else if (client->step == STEP_SLEEP && client->wake_at <= now)
				client_wake(client);
		}
	}
	free(sockets);
	return NULL;
}

static void
serve_all(Client *clients, int count)
{
	int threads = (int) (sysconf(_SC_NPROCESSORS_ONLN) + CORES_PER_THREAD - 1) / CORES_PER_THREAD;
	Group *groups;

	if (threads > count)
		threads = count;
	groups = allocate(threads, sizeof(*groups));
	for (int i = 0; i < threads; i++)
	{
		int first = count * i / threads;

		groups[i].clients = clients + first;
		groups[i].size = count * (i + 1) / threads - first;
		if (pthread_create(&groups[i].thread, NULL, serve_group, &groups[i]) != 0)
			errx(EXIT_FAILURE, "could not start a thread");
	}
	for (int i = 0; i < threads; i++)
		pthread_join(groups[i].thread, NULL);
	free(groups);
}

int
main(int argc, char **argv)
{
	static Tally total;
	Client *clients;
	double ended_at;

	run.options = options_parse(argc, argv);
	if (signal(SIGTERM, request_stop) == SIG_ERR)
		err(EXIT_FAILURE, "signal");

	/* By default the kernel may stretch a poll interval by 5%. */
	prctl(PR_SET_TIMERSLACK, 1UL);

	clients = allocate(run.options.clients, sizeof(*clients));
	for (int i = 0; i < run.options.clients; i++)
		client_connect(&clients[i], &run, i);

	run.measure_from = monotonic_now() + run.options.warm_up;
	run.measure_until = run.options.seconds > 0 ? run.measure_from + run.options.seconds : INFINITY;
	serve_all(clients, run.options.clients);
	ended_at = fmin(monotonic_now(), run.measure_until);

	for (int i = 0; i < run.options.clients; i++)
	{
		tally_merge(&total, &clients[i].tally);
		PQfinish(clients[i].conn);
	}
	free(clients);
	tally_print(&total, ended_at - run.measure_from);
	return EXIT_SUCCESS;
}
