/*
 * The load driver for every side of the benchmark.
 *
 * It connects and prints an empty line.  Then each line of its input is a number of seconds (0 for
 * no limit), for which it measures; it answers with a line of figures.  A measurement lasts until
 * the last operation that it began has ended.
 *
 * An operation is an acquire followed by a release or, if there is a call to repeat, that call.
 * Acquire and release then happen once for each set, around all the measurements.
 *
 * pgbench can neither tell a handoff from a client taking back its own lock nor speak to the other
 * servers.  Like pgbench, this serves many connections from few threads, which leaves the
 * processors to the server.
 */
#include <err.h>
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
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

		sockets[i] =
			(struct pollfd){client->state == STATE_CALLING ? client->socket : -1, POLLIN, 0};
		if (client->state == STATE_ASLEEP)
			wake_at = fmin(wake_at, client->wake_at);
		if (client->state != STATE_DONE)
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
			else if (client->state == STATE_ASLEEP && client->wake_at <= now)
				client_wake(client);
		}
	}
	free(sockets);
	return NULL;
}

static void
run_phase(Client *clients, int count, Phase *phase)
{
	int threads = (int) (sysconf(_SC_NPROCESSORS_ONLN) + CORES_PER_THREAD - 1) / CORES_PER_THREAD;
	Group *groups;

	for (int i = 0; i < count; i++)
		client_enter(&clients[i], phase);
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

static void
measure(Client *clients, const Options *options, double seconds)
{
	bool repeats = options->calls[CALL_REPEAT] != NULL;
	double began_at = monotonic_now();
	Phase phase = {
		.first = repeats ? CALL_REPEAT : CALL_ACQUIRE,
		.last = repeats ? CALL_REPEAT : CALL_RELEASE,
		.count = options->count,
		.until = seconds > 0 ? began_at + seconds : INFINITY,
	};
	Tally total = {0};

	run_phase(clients, options->clients, &phase);
	seconds = monotonic_now() - began_at;
	for (int i = 0; i < options->clients; i++)
		tally_merge(&total, &clients[i].tally);
	tally_print(&total, seconds);
}

static void
call_for_each_set(Client *clients, const Options *options, Call call)
{
	Phase phase = {.first = call, .last = call, .count = options->sets, .until = INFINITY};

	if (options->calls[CALL_REPEAT] && options->calls[call])
		run_phase(clients, options->clients, &phase);
}

int
main(int argc, char **argv)
{
	Options options = options_parse(argc, argv);
	Client *clients = allocate(options.clients, sizeof(*clients));
	char line[64];

	/* By default the kernel may stretch a poll interval by 5%. */
	prctl(PR_SET_TIMERSLACK, 1UL);
	setlinebuf(stdout);

	for (int i = 0; i < options.clients; i++)
		client_connect(&clients[i], &options, i);
	call_for_each_set(clients, &options, CALL_ACQUIRE);
	puts("");
	while (fgets(line, sizeof(line), stdin))
		measure(clients, &options, parse_number(line));
	call_for_each_set(clients, &options, CALL_RELEASE);
	free(clients);
	return EXIT_SUCCESS;
}
