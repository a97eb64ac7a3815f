/*
 * Finding the primary before a deadline.
 *
 * libpq looks names up with a call that cannot be interrupted, so each host is
 * tried in a thread of its own, which the caller can walk away from.  A host
 * gets a head start; the next one begins when it fails or the head start is
 * over, and the first to prove a primary wins.  A thread that was left behind
 * ends at its connect_timeout and cleans up after itself.
 *
 * A thread hands over its connection by writing its host number to a pipe.
 */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "db_internal.h"
#include "system.h"

#define HEAD_START 200

/* The attempts of one db_connect().  Freed by whoever leaves it last. */
typedef struct Race
{
	atomic_int users;
	int finished[2]; /* a pipe that carries the host of each finished attempt */
	const DbTarget *target;
	struct Attempt
	{
		struct Race *race;
		int host;
		_Atomic(PGconn *) conn;
	} attempts[];
} Race;

typedef struct Attempt Attempt;

static atomic_int running_attempts;

static Race *
create_race(const DbTarget *target)
{
	Race *race = allocated(calloc(1, sizeof(Race) + sizeof(Attempt) * (size_t) target->host_count));

	if (!open_pipe(race->finished))
	{
		free(race);
		return NULL;
	}
	race->users = 1;
	race->target = target;
	return race;
}

static void
leave_race(Race *race)
{
	if (atomic_fetch_sub(&race->users, 1) > 1)
		return;
	for (int host = 0; host < race->target->host_count; host++)
		PQfinish(race->attempts[host].conn);
	close(race->finished[0]);
	close(race->finished[1]);
	free(race);
}

static void *
run_attempt(void *argument)
{
	Attempt *attempt = argument;
	Race *race = attempt->race;

	attempt->conn = allocated(PQconnectdb(race->target->conninfos[attempt->host]));
	write_quietly(race->finished[1], &attempt->host, sizeof(attempt->host));
	leave_race(race);
	running_attempts--;
	return NULL;
}

/* Returns 0, or an errno value. */
static int
start_attempt(Race *race, int host)
{
	Attempt *attempt = &race->attempts[host];
	pthread_t thread;
	sigset_t all;
	sigset_t before;
	int failure;

	attempt->race = race;
	attempt->host = host;
	race->users++;
	running_attempts++;

	/* The thread inherits this mask, so signals stay with the caller. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	failure = pthread_create(&thread, NULL, run_attempt, attempt);
	pthread_sigmask(SIG_SETMASK, &before, NULL);

	if (failure == 0)
		return pthread_detach(thread);
	race->users--;
	running_attempts--;
	return failure;
}

/* The server's notices would land amid the command's output, unescaped. */
static void
ignore_notice(void *argument, const char *text)
{
	(void) argument;
	(void) text;
}

/* Takes the connection of a finished attempt if it is good, and else notes why not. */
static bool
take_connection(Db *db, Race *race, FILE *reasons)
{
	int host;

	if (read(race->finished[0], &host, sizeof(host)) != sizeof(host))
		return false;
	if (PQstatus(race->attempts[host].conn) != CONNECTION_OK)
	{
		fputs(PQerrorMessage(race->attempts[host].conn), reasons);
		return false;
	}
	db->conn = atomic_exchange(&race->attempts[host].conn, NULL);
	db->host = host;
	db->target->first_host = host;
	PQsetnonblocking(db->conn, true);
	PQsetNoticeProcessor(db->conn, ignore_notice, NULL);
	return true;
}

static DbStatus
run_race(Db *db, Race *race, const DbLimit *limit, FILE *reasons)
{
	int count = db->target->host_count;
	int first = db->target->first_host;
	Millis head_start = millis_min(HEAD_START, (limit->deadline - clock_now()) / count / 2);
	int started = 0;

	for (int failed = 0; failed < count;)
	{
		DbLimit turn = *limit;
		DbStatus status;
		int failure = started < count ? start_attempt(race, (first + started++) % count) : 0;

		if (failure != 0)
		{
			fprintf(reasons, "could not start a thread: %s\n", strerror(failure));
			return DB_UNREACHABLE;
		}
		if (started < count)
			turn.deadline = millis_min(limit->deadline, clock_now() + head_start);

		status = db_wait(race->finished[0], POLLIN, &turn);
		if (status == DB_OK && take_connection(db, race, reasons))
			return DB_OK;
		if (status == DB_OK)
			failed++;
		else if (status == DB_INTERRUPTED || turn.deadline == limit->deadline)
		{
			fputs("no primary accepted the connection in time\n", reasons);
			return status;
		}
	}
	return DB_UNREACHABLE;
}

DbStatus
db_connect(Db *db, const DbLimit *limit, DbError *error)
{
	Race *race;
	FILE *reasons;
	char *text = NULL;
	size_t size = 0;
	DbStatus status;

	if (db->conn != NULL)
		return DB_OK;
	race = create_race(db->target);
	if (race == NULL)
		return db_fail(error, DB_UNREACHABLE, strerror(errno));

	reasons = allocated(open_memstream(&text, &size));
	status = run_race(db, race, limit, reasons);
	leave_race(race);
	fclose(reasons);
	if (status != DB_OK)
		db_fail(error, status, allocated(text));
	free(text);
	return status;
}

void
db_close(Db *db)
{
	PQfinish(db->conn);
	db->conn = NULL;
}

void
db_abandon(Db *db)
{
	int host = db->host;

	/* Unless another thread has found a better host meanwhile. */
	if (db->conn != NULL)
		atomic_compare_exchange_strong(&db->target->first_host, &host,
									   (db->host + 1) % db->target->host_count);
	db_close(db);
}

bool
db_attempts_linger(void)
{
	return running_attempts > 0;
}
