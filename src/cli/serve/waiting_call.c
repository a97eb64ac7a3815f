/*
 * waiting_call.c
 *		One call about requests that have their places in the queue.
 */
#include "cli/serve/waiting_call.h"

#include <stdlib.h>

#include "cli/common/duration.h"
#include "cli/serve/drain.h"

/* How long waiters stay while calls fail. Their places last for longer. */
#define PATIENCE 5000

/* libpq may have kept back a part of a long statement. */
static void
finish_sending(const Db *db, Millis until)
{
	struct pollfd event = {.fd = PQsocket(db->conn), .events = POLLOUT};

	while (PQflush(db->conn) > 0 && poll_until(&event, 1, until) > 0)
		continue;
}

/* A call that slept on after a hang-up would take the lock for a client that has left. */
static void
watch_clients(const Db *db, Acquisition *const *group, int count, Millis until)
{
	struct pollfd *events = allocated(calloc((size_t) count + 2, sizeof(struct pollfd)));

	events[0] = (struct pollfd){.fd = PQsocket(db->conn), .events = POLLIN};
	events[1] = drain_event();
	for (int i = 0; i < count; i++)
		events[i + 2] = acquisition_hang_up_event(group[i]);
	if (poll_until(events, (nfds_t) count + 2, until) > 0 && events[0].revents == 0)
		acquisition_wake_call(group[count - 1]);
	free(events);
}

static PGresult *
sleep_in_database(Db *db, Acquisition *const *group, int count, const char *array, Millis until,
				  DbError *error)
{
	const Role *role = &group[0]->request->role;
	Millis start = clock_now();
	DurationText wait = duration_format(millis_max(until - start, 0));
	const Statement statement = {.sql = SELECT_FROM_ENQUEUE "($1, $2)",
								 .values = {array, wait.text}};
	DbLimit limit = call_limit(millis_max(until, start));
	PGresult *rows = NULL;

	if (call_send(db, role, &statement, &limit, error) == DB_OK)
	{
		finish_sending(db, until);
		watch_clients(db, group, count, until);
		if (db_receive(db, &limit, &rows, error) == DB_TIMED_OUT)
			db_abandon(db);
	}
	if (rows == NULL)
		call_failed(db, role, error);

	/* A primary that was deposed meanwhile would keep the waiters for as long as it runs. */
	if (pool_has_turned_since(start))
		db_close(db);
	return rows;
}

static char *
array_of(Acquisition *const *group, int count)
{
	json_t *elements = json_array();

	for (int i = 0; i < count; i++)
		json_array_append(elements, group[i]->element);
	return call_json(elements);
}

static void
take_rows(Acquisition *const *group, int count, const PGresult *rows)
{
	for (int i = 0; i < count; i++)
	{
		acquisition_take_row(group[i], rows, i);
		group[i]->failing_since = 0;

		/* The last try of a request with the same key has ended the place. It queues again. */
		if (group[i]->outcome == OUTCOME_HELD)
			group[i]->outcome = OUTCOME_WAITING;
	}
}

/* The next call may find a new connection, or a new primary on which to queue again. */
static void
take_failure(Acquisition *wanted, const DbError *error)
{
	Millis now = clock_now();

	if (wanted->failing_since == 0)
		wanted->failing_since = now;
	if (!db_error_is_transient(error) || now - wanted->failing_since >= PATIENCE)
		wanted->outcome = OUTCOME_FAILED;
	wanted->error = *error;
	wanted->retry_in = NEVER;
}

void
waiting_call(Acquisition *const *group, int count, Millis until)
{
	char *array = array_of(group, count);
	const Statement statement = {.sql = SELECT_FROM_ENQUEUE "($1)", .values = {array}};
	DbLimit limit = call_limit(clock_now());
	PGresult *rows = NULL;
	DbError error;
	Db db;

	if (call_connect(CALL_SLEEPING, &db, &limit, &error))
	{
		rows = sleep_in_database(&db, group, count, array, until, &error);
		pool_return(CALL_SLEEPING, &db);
	}
	else if (error.status != DB_TIMED_OUT)
		rows = call_database(&group[0]->request->role, CALL_SHORT, &statement, &error);

	if (rows != NULL)
		take_rows(group, count, rows);
	else
	{
		for (int i = 0; i < count; i++)
			take_failure(group[i], &error);
	}
	PQclear(rows);
	free(array);
}
