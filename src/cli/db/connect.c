/*
 * Finding the primary before a deadline.
 *
 * libpq looks names up with a call that cannot be interrupted, so each host is
 * tried in a thread of its own, which the caller can walk away from.  A host
 * gets a head start; the next one begins when it fails or the head start is
 * over, and the first to prove a primary wins.  While any host is silent the
 * others are asked again, for one of them may be promoted in its place.  A
 * thread that was left behind ends at its connect_timeout and cleans up.
 *
 * A thread hands over its connection by writing its host number to a pipe.
 */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/system.h"
#include "cli/db/internal.h"

/* The attempts of one db_connect().  Freed by whoever leaves it last. */
typedef struct Race
{
	atomic_int users;
	int finished[2]; /* a pipe that carries the host of each finished attempt */
	const DbTarget *target;
	bool sorts_refusals;
	LoginFailure verdict; /* of all the hosts so far; the caller's alone */
	struct Attempt
	{
		struct Race *race;
		int host;
		_Atomic(PGconn *) conn; /* NULL if it failed */
		char *reason;			/* this and failure are set before conn is */
		LoginFailure failure;
		bool running; /* this and has_failed are the caller's alone */
		bool has_failed;
	} attempts[];
} Race;

typedef struct Attempt Attempt;

static atomic_int running_attempts;

static Race *
create_race(const Db *db)
{
	const DbTarget *target = db->target;
	Race *race = allocated(calloc(1, sizeof(Race) + sizeof(Attempt) * (size_t) target->host_count));

	if (!open_pipe(race->finished))
	{
		free(race);
		return NULL;
	}
	race->users = 1;
	race->target = target;
	race->sorts_refusals = db->sorts_refusals;
	return race;
}

static void
leave_race(Race *race)
{
	if (atomic_fetch_sub(&race->users, 1) > 1)
		return;
	for (int host = 0; host < race->target->host_count; host++)
	{
		PQfinish(race->attempts[host].conn);
		free(race->attempts[host].reason);
	}
	close(race->finished[0]);
	close(race->finished[1]);
	free(race);
}

/*
 * A SQL_ASCII database takes any bytes as a name, and then refuses to send them
 * as UTF-8.  Connecting again, unlike a SET, is bounded by connect_timeout.
 */
static PGconn *
connect_to_host(const char *conninfo)
{
	PGconn *conn = allocated(PQconnectdb(conninfo));
	const char *encoding = PQparameterStatus(conn, "server_encoding");

	if (PQstatus(conn) == CONNECTION_OK && encoding != NULL && strcmp(encoding, "SQL_ASCII") == 0)
	{
		char *unconverted = format_text("%s client_encoding=SQL_ASCII", conninfo);

		PQfinish(conn);
		conn = allocated(PQconnectdb(unconverted));
		free(unconverted);
	}
	return conn;
}

static void *
run_attempt(void *argument)
{
	Attempt *attempt = argument;
	Race *race = attempt->race;
	PGconn *conn = connect_to_host(race->target->conninfos[attempt->host]);

	if (PQstatus(conn) != CONNECTION_OK)
	{
		free(attempt->reason);
		attempt->reason = format_text("%s", PQerrorMessage(conn));
		attempt->failure = race->sorts_refusals ? db_sort_login_failure(conn) : LOGIN_UNANSWERED;
		PQfinish(conn);
		conn = NULL;
	}
	attempt->conn = conn;
	write_quietly(race->finished[1], &attempt->host, sizeof(attempt->host));
	leave_race(race);
	running_attempts--;
	return NULL;
}

static bool
start_attempt(Race *race, int host, FILE *reasons)
{
	Attempt *attempt = &race->attempts[host];
	pthread_t thread;
	sigset_t all;
	sigset_t before;
	int failure;

	attempt->race = race;
	attempt->host = host;
	attempt->running = true;
	race->users++;
	running_attempts++;

	/* The thread inherits this mask, so signals stay with the caller. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	failure = pthread_create(&thread, NULL, run_attempt, attempt);
	pthread_sigmask(SIG_SETMASK, &before, NULL);

	if (failure == 0)
	{
		pthread_detach(thread);
		return true;
	}
	race->users--;
	running_attempts--;
	fprintf(reasons, "could not start a thread: %s\n", strerror(failure));
	return false;
}

/* The server's notices would land amid the command's output, unescaped. */
static void
ignore_notice(void *argument, const char *text)
{
	(void) argument;
	(void) text;
}

static void
take_connection(Db *db, Attempt *attempt)
{
	db->conn = atomic_exchange(&attempt->conn, NULL);
	db->host = attempt->host;
	db->target->first_host = attempt->host;
	PQsetnonblocking(db->conn, true);
	PQsetNoticeProcessor(db->conn, ignore_notice, NULL);
}

/* Returns whether this is the host's first failure. */
static bool
note_failure(Attempt *attempt, FILE *reasons)
{
	bool first = !attempt->has_failed;

	if (first)
		fputs(attempt->reason, reasons);
	if (attempt->failure > attempt->race->verdict)
		attempt->race->verdict = attempt->failure;
	attempt->has_failed = true;
	return first;
}

/* Waits for an attempt to finish. */
static DbStatus
await_attempt(Race *race, DbLimit limit, Millis until, Attempt **finished)
{
	DbStatus status;
	int host = 0;

	limit.deadline = millis_min(limit.deadline, until);
	status = db_wait(race->finished[0], POLLIN, &limit);
	if (status != DB_OK)
		return status;
	if (read(race->finished[0], &host, sizeof(host)) != sizeof(host))
		return DB_TIMED_OUT;
	*finished = &race->attempts[host];
	(*finished)->running = false;
	return DB_OK;
}

static bool
is_worth_asking(const Attempt *attempt)
{
	return !attempt->running && attempt->failure != LOGIN_REFUSED;
}

static DbStatus
run_race(Db *db, Race *race, const DbLimit *limit, FILE *reasons)
{
	int count = db->target->host_count;
	int next = db->target->first_host;
	Millis head_start = millis_min(HEAD_START, (limit->deadline - clock_now()) / count / 2);
	Millis next_turn = 0;

	for (int failed = 0; failed < count;)
	{
		Attempt *attempt = NULL;
		DbStatus status;

		if (clock_now() >= next_turn)
		{
			if (is_worth_asking(&race->attempts[next]) && !start_attempt(race, next, reasons))
				return DB_UNREACHABLE;
			next = (next + 1) % count;
			next_turn = clock_now() + millis_max(head_start, 1);
		}

		status = await_attempt(race, *limit, next_turn, &attempt);
		if (status == DB_OK && attempt->conn != NULL)
		{
			take_connection(db, attempt);
			return DB_OK;
		}
		if (status == DB_OK && note_failure(attempt, reasons))
		{
			failed++;
			if (!race->attempts[next].has_failed)
				next_turn = 0;
		}
		else if (status == DB_INTERRUPTED || clock_now() >= limit->deadline)
		{
			fputs("no primary accepted the connection in time\n", reasons);
			return status == DB_INTERRUPTED ? DB_INTERRUPTED : DB_TIMED_OUT;
		}
	}
	return DB_UNREACHABLE;
}

static DbStatus
find_primary(Db *db, const DbLimit *limit, DbError *error)
{
	Race *race = create_race(db);
	FILE *reasons;
	char *text = NULL;
	size_t size = 0;
	DbStatus status;

	if (race == NULL)
		return db_fail(error, DB_UNREACHABLE, strerror(errno));

	reasons = allocated(open_memstream(&text, &size));
	status = run_race(db, race, limit, reasons);
	fclose(reasons);
	if (status != DB_OK)
	{
		db_fail(error, status, allocated(text));
		error->is_final = race->verdict == LOGIN_REFUSED;
	}
	leave_race(race);
	free(text);
	return status;
}

/*
 * The version is checked until it has been right once.  After that, connecting
 * again is on the way of a renewal, which has no time for another round trip.
 */
DbStatus
db_connect(Db *db, const DbLimit *limit, DbError *error)
{
	DbStatus status;

	if (db->conn != NULL)
		return DB_OK;
	status = find_primary(db, limit, error);
	if (status != DB_OK || db->takes_any_version || db->target->has_own_version)
		return status;

	status = db_check_version(db, limit, error);
	if (status != DB_OK)
		db_close(db);
	return status;
}

void
db_close(Db *db)
{
	PQfinish(db->conn);
	db->conn = NULL;
	PQclear(db->answer);
	db->answer = NULL;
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
