/*
 * One connection, performing operations one after another without ever blocking.
 *
 * An operation is an acquire followed by a release or, if the run has a statement to repeat, that
 * statement; acquire and release then happen once, around the whole run. Every statement is
 * prepared and is a transaction of its own. Every reply is checked, so that a side which stops
 * doing its work cannot look fast.
 */
#include "client.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define POLL_INTERVAL 0.001
#define NAME_PREFIX "jobs/billing/shard"

static const char *const statement_names[] = {
	[STEP_ACQUIRE] = "acquire",
	[STEP_RELEASE] = "release",
	[STEP_REPEAT] = "repeat",
};

double
monotonic_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}

static _Noreturn void
fail(const Client *client)
{
	errx(EXIT_FAILURE, "client %d: %s", client->number, PQerrorMessage(client->conn));
}

static void
prepare(Client *client, Step step, const char *sql)
{
	PGresult *result;

	if (!sql)
		return;
	result = PQprepare(client->conn, statement_names[step], sql, 0, NULL);
	if (PQresultStatus(result) != PGRES_COMMAND_OK)
		fail(client);
	PQclear(result);

	result = PQdescribePrepared(client->conn, statement_names[step]);
	if (PQresultStatus(result) != PGRES_COMMAND_OK)
		fail(client);
	client->parameter_counts[step] = PQnparams(result);
	PQclear(result);
	if (client->parameter_counts[step] > 2)
		errx(EXIT_FAILURE, "more than two parameters in: %s", sql);
}

void
client_connect(Client *client, Run *run, int number)
{
	*client = (Client){.run = run, .number = number, .step = STEP_SLEEP};
	snprintf(client->holder, sizeof(client->holder), "worker-%0*d",
			 (int) (HOLDER_BYTES - strlen("worker-")), number);
	if (getentropy(client->random_state, sizeof(client->random_state)) != 0)
		err(EXIT_FAILURE, "getentropy");

	client->conn = PQconnectdb(run->options.conninfo);
	if (PQstatus(client->conn) != CONNECTION_OK)
		fail(client);
	prepare(client, STEP_ACQUIRE, run->options.acquire);
	prepare(client, STEP_RELEASE, run->options.release);
	prepare(client, STEP_REPEAT, run->options.repeat);
}

static void
send_statement(Client *client, Step step)
{
	const char *values[] = {client->name, step == STEP_ACQUIRE ? client->holder : client->token};

	client->step = step;
	if (!PQsendQueryPrepared(client->conn, statement_names[step], client->parameter_counts[step],
							 values, NULL, NULL, 0))
		fail(client);
}

static void
sleep_one_interval(Client *client)
{
	client->step = STEP_SLEEP;
	client->wake_at = monotonic_now() + POLL_INTERVAL;
}

static unsigned int
random_word(Client *client)
{
	return (unsigned int) jrand48(client->random_state);
}

static void
choose_name(Client *client, long long operation)
{
	Naming naming = client->run->options.naming;

	if (naming == NAMING_SERIAL)
		snprintf(client->name, sizeof(client->name), "%lld", operation);
	else if (naming == NAMING_UNIQUE)
		snprintf(client->name, sizeof(client->name), NAME_PREFIX "%08x%08x%08x%08x",
				 random_word(client), random_word(client), random_word(client),
				 random_word(client));
	else
		snprintf(client->name, sizeof(client->name), NAME_PREFIX "%032d",
				 naming == NAMING_OWN ? client->number : 0);
}

static bool
time_is_up(const Run *run, double now)
{
	return run->stopping || now >= run->measure_until;
}

static void
begin_operation(Client *client)
{
	Run *run = client->run;
	long long operation = run->operations_begun++;
	bool holding = client->token[0] != '\0';
	double now = monotonic_now();

	if (time_is_up(run, now) || (run->options.count > 0 && operation >= run->options.count))
	{
		if (holding)
			send_statement(client, STEP_RELEASE);
		else
			client->step = STEP_DONE;
		return;
	}
	if (!holding)
		choose_name(client, operation);
	client->began_at = now;
	send_statement(client, run->options.acquire && !holding ? STEP_ACQUIRE : STEP_REPEAT);
}

static void
end_operation(Client *client)
{
	const Run *run = client->run;
	double now = monotonic_now();

	if (now >= run->measure_from && now < run->measure_until)
		tally_add(&client->tally, now - client->began_at,
				  run->options.naming != NAMING_SHARED || client->took_from_other);
	client->began_at = 0;
}

void
client_wake(Client *client)
{
	if (client->began_at > 0 && !time_is_up(client->run, monotonic_now()))
		send_statement(client, STEP_ACQUIRE);
	else
		begin_operation(client);
}

static bool
succeeded(PGresult *result)
{
	if (PQresultStatus(result) == PGRES_COMMAND_OK)
		return strtol(PQcmdTuples(result), NULL, 10) > 0;
	return PQntuples(result) == 1 && !PQgetisnull(result, 0, 0) &&
		   strcmp(PQgetvalue(result, 0, 0), "f") != 0;
}

static void
after_acquire(Client *client, PGresult *result)
{
	if (!succeeded(result))
	{
		sleep_one_interval(client);
		return;
	}
	snprintf(client->token, sizeof(client->token), "%s", PQgetvalue(result, 0, 0));

	/* Nobody else is granted the lock before we release it, so this sees the true order. */
	client->took_from_other =
		atomic_exchange(&client->run->last_holder, client->number) != client->number;
	send_statement(client, client->run->options.repeat ? STEP_REPEAT : STEP_RELEASE);
}

static void
after_release(Client *client)
{
	client->token[0] = '\0';
	if (client->began_at > 0)
		end_operation(client);
	if (client->run->options.yield)
		sleep_one_interval(client);
	else
		begin_operation(client);
}

static void
take_reply(Client *client, PGresult *result)
{
	if (client->step == STEP_ACQUIRE)
		after_acquire(client, result);
	else if (!succeeded(result))
		errx(EXIT_FAILURE, "client %d: %s had no effect", client->number,
			 statement_names[client->step]);
	else if (client->step == STEP_RELEASE)
		after_release(client);
	else
	{
		end_operation(client);
		begin_operation(client);
	}
}

void
client_read(Client *client)
{
	if (!PQconsumeInput(client->conn))
		fail(client);

	/* A statement is over, and committed, only when libpq has no further result for it. */
	while (!PQisBusy(client->conn))
	{
		PGresult *result = PQgetResult(client->conn);

		if (!result)
		{
			take_reply(client, client->reply);
			PQclear(client->reply);
			client->reply = NULL;
			return;
		}
		if (PQresultStatus(result) != PGRES_TUPLES_OK && PQresultStatus(result) != PGRES_COMMAND_OK)
			fail(client);
		client->reply = result;
	}
}
