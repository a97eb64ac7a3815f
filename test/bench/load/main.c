/*
 * The load driver for every side of the benchmark.
 *
 * It connects and prints an empty line.  Then each line of its input is a number of seconds (0 for
 * no limit), for which it measures; it answers with a line of figures.  A measurement lasts until
 * the last operation that it began has ended, and every client begins at least one.
 *
 * An operation is an acquire followed by a release or, if there is a call to repeat, that call.
 * Acquire and release then happen once for each set, around all the measurements.
 *
 * Each client has a line of its own, or all share a few, as the tasks of one process would.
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

#include "line.h"

#define CORES_PER_THREAD 4

/* Clients and the lines that they use. */
typedef struct Group
{
	pthread_t thread;
	Client *clients;
	int size;
	Line *lines;
	int line_count;
} Group;

/* Sleeps until a reply arrives or a sleeper is due. False if every client is done. */
static bool
await_events(const Group *group, struct pollfd *sockets)
{
	double wake_at = INFINITY;
	bool busy = false;
	struct timespec timeout = {0};

	for (int i = 0; i < group->line_count; i++)
	{
		const Line *line = &group->lines[i];

		sockets[i] = (struct pollfd){line->count > 0 ? line->socket : -1, POLLIN, 0};
	}
	for (int i = 0; i < group->size; i++)
	{
		const Client *client = &group->clients[i];

		if (client->state == STATE_ASLEEP)
			wake_at = fmin(wake_at, client->wake_at);
		if (client->state != STATE_DONE)
			busy = true;
	}
	if (!busy)
		return false;

	if (isfinite(wake_at))
	{
		double seconds = fmax(wake_at - monotonic_now(), 0);

		timeout = (struct timespec){(time_t) seconds, (long) (fmod(seconds, 1) * 1e9)};
	}
	if (ppoll(sockets, (nfds_t) group->line_count, isfinite(wake_at) ? &timeout : NULL, NULL) < 0 &&
		errno != EINTR)
		err(EXIT_FAILURE, "ppoll");
	return true;
}

static void
serve_own_lines(const Group *group, const struct pollfd *sockets)
{
	double now = monotonic_now();

	for (int i = 0; i < group->size; i++)
	{
		Client *client = &group->clients[i];

		if (sockets[i].revents != 0)
			line_read(&group->lines[i]);
		else if (client->state == STATE_ASLEEP && client->wake_at <= now)
			client_wake(client);
		line_send(&group->lines[i], client->call, client, 1);
	}
}

/* Acquires that may sleep stay off the first line, so that a release always finds one idle. */
static void
serve_shared_lines(const Group *group, const struct pollfd *sockets)
{
	double now = monotonic_now();

	for (int i = 0; i < group->line_count; i++)
		if (sockets[i].revents != 0)
			line_read(&group->lines[i]);
	for (int i = 0; i < group->size; i++)
		if (group->clients[i].state == STATE_ASLEEP && group->clients[i].wake_at <= now)
			client_wake(&group->clients[i]);

	for (int i = group->lines->options->handoffs ? 1 : 0; i < group->line_count; i++)
		line_send(&group->lines[i], CALL_ACQUIRE, group->clients, group->size);
	for (int i = 0; i < group->line_count; i++)
		line_send(&group->lines[i], CALL_RELEASE, group->clients, group->size);
}

static void *
serve_group(void *argument)
{
	const Group *group = argument;
	struct pollfd *sockets = allocate(group->line_count, sizeof(*sockets));

	while (await_events(group, sockets))
	{
		if (group->lines->options->connections > 0)
			serve_shared_lines(group, sockets);
		else
			serve_own_lines(group, sockets);
	}
	free(sockets);
	return NULL;
}

static void
run_phase(Group *all, Phase *phase)
{
	int threads = (int) (sysconf(_SC_NPROCESSORS_ONLN) + CORES_PER_THREAD - 1) / CORES_PER_THREAD;
	Group *groups;

	for (int i = 0; i < all->size; i++)
		client_enter(&all->clients[i], phase);
	if (all->lines->options->connections > 0)
	{
		serve_group(all);
		return;
	}
	if (threads > all->size)
		threads = all->size;
	groups = allocate(threads, sizeof(*groups));
	for (int i = 0; i < threads; i++)
	{
		int first = all->size * i / threads;

		groups[i].clients = all->clients + first;
		groups[i].lines = all->lines + first;
		groups[i].size = groups[i].line_count = all->size * (i + 1) / threads - first;
		if (pthread_create(&groups[i].thread, NULL, serve_group, &groups[i]) != 0)
			errx(EXIT_FAILURE, "could not start a thread");
	}
	for (int i = 0; i < threads; i++)
		pthread_join(groups[i].thread, NULL);
	free(groups);
}

static void
measure(Group *all, const Options *options, double seconds)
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

	run_phase(all, &phase);
	seconds = monotonic_now() - began_at;
	for (int i = 0; i < options->clients; i++)
		tally_merge(&total, &all->clients[i].tally);
	tally_print(&total, seconds);
}

static void
call_for_each_set(Group *all, const Options *options, Call call)
{
	Phase phase = {.first = call, .last = call, .count = options->sets, .until = INFINITY};

	if (options->calls[CALL_REPEAT] && options->calls[call])
		run_phase(all, &phase);
}

int
main(int argc, char **argv)
{
	Options options = options_parse(argc, argv);
	Group all = {.size = options.clients,
				 .line_count = options.connections > 0 ? options.connections : options.clients};
	char line[64];

	/* By default the kernel may stretch a poll interval by 5%. */
	prctl(PR_SET_TIMERSLACK, 1UL);
	setlinebuf(stdout);

	all.clients = allocate(all.size, sizeof(Client));
	for (int i = 0; i < all.size; i++)
		client_init(&all.clients[i], &options, i);
	all.lines = allocate(all.line_count, sizeof(Line));
	for (int i = 0; i < all.line_count; i++)
		line_connect(&all.lines[i], &options);

	call_for_each_set(&all, &options, CALL_ACQUIRE);
	puts("");
	while (fgets(line, sizeof(line), stdin))
		measure(&all, &options, parse_number(line));
	call_for_each_set(&all, &options, CALL_RELEASE);
	free(all.lines);
	free(all.clients);
	return EXIT_SUCCESS;
}
