/*
 * call.h
 *		Running a statement for a request, and saying why it failed.
 */
#ifndef LOCKFENCE_SERVE_CALL_H
#define LOCKFENCE_SERVE_CALL_H

#include "cli/serve/answer.h"
#include "cli/serve/pool.h"
#include "cli/serve/secret_files.h"

#define CALL_MAX_VALUES 4
#define SQLSTATE_STALE_TOKEN "LF001"
#define SQLSTATE_RUN_COMPLETE "LF005"

typedef struct Statement
{
	const char *sql;
	const char *values[CALL_MAX_VALUES + 1]; /* the parameters, up to the first NULL */
	bool needs_timeout; /* it may wait for a table, where a lock call would give up by itself */
} Statement;

extern const Role server_role;

/* Room for a number as text. */
typedef struct Digits
{
	char text[24];
} Digits;

extern const char *digits_of(Digits *digits, int64_t number);

extern void call_init(Millis timeout);

/* A limit of the database's time to answer, counted from "start". */
extern DbLimit call_limit(Millis start);

/* Half of that, so that an answer without the database reaches a scraper that is as patient. */
extern DbLimit call_scrape_limit(Millis start);

/* Runs a statement that is safe to repeat. Returns NULL and fills in *error on failure. */
extern PGresult *call_database(const Role *role, CallKind kind, const Statement *statement,
							   DbError *error);

/* The halves of call_database(). If the first succeeds, pool_return() must follow. */
extern bool call_connect(CallKind kind, Db *db, const DbLimit *limit, DbError *error);
extern PGresult *call_on(Db *db, const Role *role, const Statement *statement, const DbLimit *limit,
						 DbError *error);

/* As db_send(). */
extern DbStatus call_send(Db *db, const Role *role, const Statement *statement,
						  const DbLimit *limit, DbError *error);

/* Gives the next statement on db, which must follow, the role. */
extern DbStatus call_prepare(Db *db, const Role *role, const DbLimit *limit, DbError *error);

/* A parameter's text, for the caller to free. Takes over the value. */
extern char *call_json(json_t *value);

/* Logs a failure, and has the pool turn from a failed host. True if another try may work. */
extern bool call_failed(const Db *db, const Role *role, const DbError *error);

/* Logs why one request in a call was refused, unless that is its client's concern. */
extern void call_log_refusal(const Role *role, const DbError *error);

/* Logs an error that no client is told of, unless a failure has just been logged. */
extern void call_log_outage(const DbError *error);

extern void call_answer_failure(Answer *answer, const Role *role, const DbError *error);

/* A column of the first row; 0 or false for a NULL or no row. */
extern int64_t call_integer(const PGresult *result, int column);
extern bool call_boolean(const PGresult *result, int column);

#endif
