/*
 * call.h
 *		Running a statement for a request, and saying why it failed.
 */
#ifndef LOCKFENCE_SERVE_CALL_H
#define LOCKFENCE_SERVE_CALL_H

#include "cli/serve/answer.h"
#include "cli/serve/pool.h"
#include "cli/serve/secret_files.h"

#define CALL_MAX_VALUES 8
#define SQLSTATE_STALE_TOKEN "LF001"
#define SQLSTATE_RUN_COMPLETE "LF005"

typedef struct Statement
{
	const char *sql;
	const char *values[CALL_MAX_VALUES + 1]; /* the parameters, up to the first NULL */
	const char *grace;						 /* in milliseconds; NULL for the session's */
} Statement;

/*
 * An expression that sets a role and a grace until the transaction ends. It
 * takes two parameters, each of which may be empty to leave its setting alone.
 */
#define SET_ROLE_AND_GRACE(role, grace)                                                            \
	"pg_catalog.concat("                                                                           \
	"CASE WHEN " role " <> '' THEN pg_catalog.set_config('role', " role ", true) END, "            \
	"CASE WHEN " grace " <> '' THEN pg_catalog.set_config('lockfence.grace', " grace               \
	" || 'ms', true) END)"

extern const Role server_role;

/* Room for a number as text. */
typedef struct Digits
{
	char text[24];
} Digits;

extern const char *digits_of(Digits *digits, int64_t number);

extern void call_init(Millis timeout);
extern Millis call_timeout(void);

/* A limit of the database's time to answer, counted from "start". */
extern DbLimit call_limit(Millis start);

/* Runs a statement that is safe to repeat. Returns NULL and fills in *error on failure. */
extern PGresult *call_database(const Role *role, CallKind kind, const Statement *statement,
							   DbError *error);

/* For a caller that has taken a connection itself: as db_query() and db_send(). */
extern DbStatus call_query(Db *db, const Role *role, const Statement *statement,
						   const DbLimit *limit, PGresult **result, DbError *error);
extern DbStatus call_send(Db *db, const Statement *statement, const DbLimit *limit, DbError *error);

/* Gives the next statement on db, which must follow, the role and the grace. */
extern DbStatus call_prepare(Db *db, const Role *role, const char *grace, const DbLimit *limit,
							 DbError *error);

/* Logs a failure, and has the pool turn from a failed host. True if another try may work. */
extern bool call_failed(const Db *db, const Role *role, const DbError *error);
extern void call_log(const Db *db, const DbError *error);

extern void call_answer_failure(Answer *answer, const Role *role, const DbError *error);

/* A column of the first row; 0 or false for a NULL or no row. */
extern int64_t call_integer(const PGresult *result, int column);
extern bool call_boolean(const PGresult *result, int column);

#endif
