/* Waiting for the answer to a call that queues, which may take days. */
#include <sys/socket.h>

#include "cli/db/internal.h"

#define LOOK_AROUND_EVERY 5000
#define LOOK_AROUND_TIME 2000

/* Threads take turns, until one of them has turned to another host. */
static bool
should_look_around(const Db *db)
{
	DbTarget *target = db->target;
	Millis due = target->next_look;
	Millis now = clock_now();

	if (target->host_count == 1)
		return false;
	return target->first_host != db->host ||
		   (now >= due &&
			atomic_compare_exchange_strong(&target->next_look, &due, now + LOOK_AROUND_EVERY));
}

/* A frozen server looks like a long queue, until another host is the primary. */
static bool
primary_has_moved(const Db *db, DbLimit limit)
{
	Db probe = {.target = db->target};
	DbError ignored;
	bool moved;

	limit.deadline = millis_min(limit.deadline, clock_now() + LOOK_AROUND_TIME);
	limit.interrupts[limit.interrupt_count++] = (struct pollfd){PQsocket(db->conn), POLLIN, 0};
	moved = db_connect(&probe, &limit, &ignored) == DB_OK && probe.host != db->host;
	db_close(&probe);
	return moved;
}

/*
 * Closes only the sending half.  The server takes that for a client's death and
 * withdraws the call, but an answer that was already on its way still arrives.
 */
static DbStatus
withdraw(Db *db, Millis patience, PGresult **result)
{
	DbLimit limit = {.deadline = clock_now() + patience};
	DbError ignored;
	DbStatus status;

	shutdown(PQsocket(db->conn), SHUT_WR);
	status = db_receive(db, &limit, result, &ignored);
	db_close(db);
	return status == DB_OK ? DB_OK : DB_INTERRUPTED;
}

DbStatus
db_await_turn(Db *db, const DbLimit *limit, Millis withdraw_time, PGresult **result, DbError *error)
{
	for (;;)
	{
		DbLimit part = *limit;
		DbStatus status;

		part.deadline = millis_min(limit->deadline, clock_now() + LOOK_AROUND_EVERY);
		status = db_receive(db, &part, result, error);
		if (status == DB_INTERRUPTED)
			return withdraw(db, withdraw_time, result);
		if (status != DB_TIMED_OUT)
			return status;
		if (clock_now() >= limit->deadline)
		{
			db_abandon(db);
			return DB_TIMED_OUT;
		}
		if (should_look_around(db) && primary_has_moved(db, *limit))
		{
			db_close(db);
			return db_fail(error, DB_UNREACHABLE, "another host has become the primary");
		}
	}
}
