/*
 * One client, performing operations one after another.
 *
 * Every reply is checked, so that a side which stops doing its work cannot look fast.
 */
#include "client.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define POLL_INTERVAL 0.001
#define NAME_PREFIX "jobs.billing.shard"

double
monotonic_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}

void *
allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		err(EXIT_FAILURE, "calloc");
	return memory;
}

static unsigned int
random_word(Client *client)
{
	return (unsigned int) jrand48(client->random_state);
}

static void
choose_names(Client *client, LockSet *set)
{
	const Options *options = client->options;

	for (int i = 0; i < options->batch; i++)
	{
		if (options->naming == NAMING_SERIAL)
			snprintf(set->names[i], sizeof(Name), "%" PRId64,
					 client->operations * options->clients + client->number);
		else if (options->naming == NAMING_SHARED)
			snprintf(set->names[i], sizeof(Name), NAME_PREFIX "%032d", i);
		else
			snprintf(set->names[i], sizeof(Name), NAME_PREFIX "%08x%08x%08x%08x",
					 random_word(client), random_word(client), random_word(client),
					 random_word(client));
	}
}

void
client_init(Client *client, const Options *options, int number)
{
	*client = (Client){.options = options, .number = number};
	snprintf(client->holder, sizeof(client->holder), "worker-%0*d",
			 (int) (HOLDER_BYTES - strlen("worker-")), number);
	if (getentropy(client->random_state, sizeof(client->random_state)) != 0)
		err(EXIT_FAILURE, "getentropy");

	client->sets = allocate(options->sets, sizeof(LockSet));
	for (int i = 0; i < options->sets; i++)
	{
		client->sets[i].names = allocate(options->batch, sizeof(Name));
		choose_names(client, &client->sets[i]);
	}
}

void
client_enter(Client *client, Phase *phase)
{
	client->phase = phase;
	client->begun = 0;
	client->tally = (Tally){0};
	client->state = STATE_ASLEEP;
	client->wake_at = 0;
	client->refused = false;
}

const char *
client_argument(const Client *client)
{
	return client->call == CALL_ACQUIRE ? client->holder : client->set->token;
}

static void
prepare_call(Client *client, Call call)
{
	client->state = STATE_READY;
	client->call = call;
}

static void
sleep_for(Client *client, double seconds)
{
	client->state = STATE_ASLEEP;
	client->wake_at = monotonic_now() + seconds;
}

static void
begin_operation(Client *client)
{
	const Options *options = client->options;

	client->set = &client->sets[client->operations % options->sets];
	if (options->naming == NAMING_UNIQUE || options->naming == NAMING_SERIAL)
		choose_names(client, client->set);
	client->operations++;
	client->begun++;
	client->began_at = monotonic_now();
	prepare_call(client, client->phase->first);
}

void
client_wake(Client *client)
{
	const Phase *phase = client->phase;
	bool time_is_up = client->begun > 0 && monotonic_now() >= phase->until;

	/* Like a blocked call, a place in the queue is seen through to its grant. */
	if (client->reply == REPLY_QUEUED || (client->refused && !time_is_up))
		prepare_call(client, CALL_ACQUIRE);
	else if (time_is_up || (phase->count > 0 && client->begun == phase->count))
		client->state = STATE_DONE;
	else
		begin_operation(client);
}

static void
end_operation(Client *client)
{
	const Options *options = client->options;

	tally_add(&client->tally, monotonic_now() - client->began_at,
			  !options->handoffs || client->took_from_other);
	if (options->yield)
		sleep_for(client, POLL_INTERVAL);
	else
		client_wake(client);
}

void
client_answer(Client *client)
{
	const Options *options = client->options;

	client->refused = client->reply != REPLY_YES;
	if (client->refused)
	{
		if (client->call != CALL_ACQUIRE || !options->handoffs)
			errx(EXIT_FAILURE, "this had no effect: %s", options->calls[client->call]);
		if (client->reply == REPLY_NO)
			sleep_for(client, POLL_INTERVAL);
		else if (options->connections == 0)
			sleep_for(client, client->retry_in);
		else
			prepare_call(client, CALL_ACQUIRE); /* The next gathered call sleeps in its stead. */
		return;
	}

	/* Nobody else is granted the lock before we release it, so this sees the true order. */
	if (client->call == CALL_ACQUIRE)
		client->took_from_other =
			atomic_exchange(&client->phase->last_holder, client->number) != client->number;

	if (client->call == client->phase->last)
		end_operation(client);
	else if (client->call == CALL_ACQUIRE && options->calls[CALL_WORK])
		prepare_call(client, CALL_WORK);
	else
		prepare_call(client, client->phase->last);
}
