/*
 * Talking to the primary, never for longer than a deadline.
 *
 * A DbTarget may be shared by threads.  A Db belongs to one thread at a time.
 */
#ifndef LOCKFENCE_CLI_DB_H
#define LOCKFENCE_CLI_DB_H

#include <libpq-fe.h>
#include <stdbool.h>

#include "cli/common/clock.h"

#define SQLSTATE_LOCK_HELD "55P03"
#define SQLSTATE_NO_QUORUM "LF003"
#define SQLSTATE_NO_KEEPER "LF004"
#define SQLSTATE_ON_STANDBY "25006"
#define SQLSTATE_NOT_ALLOWED "42501"
#define SQLSTATE_NEEDS_UPDATE "0A000"
#define SQLSTATE_CLASS_BAD_VALUE "22"

/* Time for an answer: a little over the default lockfence.timeout, whose error says more. */
#define DB_ANSWER_TIME 6000

/* The hosts that may be the primary. */
typedef struct DbTarget DbTarget;

typedef struct Db
{
	PGconn *conn; /* NULL while closed */
	DbTarget *target;
	int host;				/* which of the target's hosts conn leads to */
	bool takes_any_version; /* db_connect then leaves the version unchecked */
	bool sorts_refusals;	/* db_connect then finds out whether a failure is_final */
	PGresult *answer;		/* what db_receive has read of a statement that has not ended yet */
} Db;

/* What ends a wait: the deadline, or a descriptor that becomes readable. */
typedef struct DbLimit
{
	Millis deadline;
	bool has_interrupt;
	int interrupt_fd;
} DbLimit;

typedef enum DbStatus
{
	DB_OK,
	DB_REFUSED,		/* the server answered with an error: see sqlstate */
	DB_UNREACHABLE, /* no connection could be made, or it broke */
	DB_TIMED_OUT,
	DB_INTERRUPTED
} DbStatus;

/* Why a call did not return DB_OK.  Holds no password. */
typedef struct DbError
{
	DbStatus status;
	char sqlstate[6]; /* empty unless DB_REFUSED */
	bool is_final;	  /* the login was refused, for a reason that waiting will not cure */
	char message[2048];
	char detail[1024];
	char hint[512];
} DbError;

/* target.c */

#define HELP_DBNAME "  -d, --dbname CONNINFO   a database name, connection string or URI\n"

/*
 * Reads conninfo (a database name, key=value pairs, a URI, or NULL), the PG*
 * variables and the service file.  Returns NULL, after a message, if they are
 * malformed.  The target lasts as long as the program.
 */
extern DbTarget *db_target_create(const char *conninfo);
extern int db_target_host_count(const DbTarget *target);

/* Long enough for every host to have its connect_timeout. */
extern Millis db_target_connect_time(const DbTarget *target);

/* connect.c */

/*
 * Connects db, whose target is set, to the primary.  Does nothing if it is open.
 * Fails, as db_check_version does, on a database that the program cannot use.
 * Text travels as UTF-8, except that a SQL_ASCII database sends whatever bytes
 * it was given: write them out through text.h.
 */
extern DbStatus db_connect(Db *db, const DbLimit *limit, DbError *error);
extern void db_close(Db *db);

/* Closes db, and has later connections try the other hosts first. */
extern void db_abandon(Db *db);

/* Whether a thread is still busy with a connection attempt that was given up. */
extern bool db_attempts_linger(void);

/* standby.c */

/*
 * Follows a db_connect() that failed with *error.  If a host was passed over for
 * being a standby, connects to a standby, as db's later connections will too.
 */
extern DbStatus db_fall_back_to_standby(Db *db, const DbLimit *limit, DbError *error);

/* query.c */

/*
 * Runs one statement with text parameters, connecting first if db is closed.
 * DB_OK says that it has committed, and the caller then clears *result.  After a
 * timeout or an interrupt db is closed; so it is after an error that another host
 * might not give (no quorum, a standby, a broken connection).
 */
extern DbStatus db_query(Db *db, const char *sql, int count, const char *const *values,
						 const DbLimit *limit, PGresult **result, DbError *error);

/* The halves of db_query.  db_receive may be called again after a timeout or an interrupt. */
extern DbStatus db_send(Db *db, const char *sql, int count, const char *const *values,
						const DbLimit *limit, DbError *error);
extern DbStatus db_receive(Db *db, const DbLimit *limit, PGresult **result, DbError *error);

/* history.c */

/* What lockfence.history knows of a grant that has ended.  Times are ISO 8601, in UTC. */
typedef struct DbGrantEnd
{
	char reason[16];
	char ended_at[32];
	char renewed_at[32];
	char ended_by[256]; /* empty unless it was forced */
	char summary[512];	/* all of that, as a clause for a message */
} DbGrantEnd;

/* False if it knows nothing, or the role may not read it. */
extern bool db_find_grant_end(Db *db, const char *name, const char *token, const DbLimit *limit,
							  DbGrantEnd *end);

/* version.c */

/*
 * Fails with SQLSTATE_NEEDS_UPDATE, which is not transient, if the database has
 * the extension in another major version than the program's.  One that has no
 * extension passes: the error of the next statement says what to do about that.
 */
extern DbStatus db_check_version(Db *db, const DbLimit *limit, DbError *error);

/* error.c */

extern bool db_error_is(const DbError *error, const char *sqlstate);

/* Whether the server lacks a schema, function or view that the statement names. */
extern bool db_error_is_missing_object(const DbError *error);

/* Whether the same call may succeed later, or on another host. */
extern bool db_error_is_transient(const DbError *error);

/* Prints the error and what would fix it.  Returns the exit code for it. */
extern int db_error_report(const Db *db, const DbError *error);

#endif
