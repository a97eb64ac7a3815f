/*
 * call.h
 *		Running a statement for a request, and saying why it failed.
 */
#ifndef LOCKFENCE_SERVE_CALL_H
#define LOCKFENCE_SERVE_CALL_H

#include "cli/serve/answer.h"
#include "cli/serve/pool.h"

#define CALL_MAX_VALUES 5

/* Parameters are numbered by "values" up to the first NULL. */
typedef struct Statement
{
	const char *sql;
	const char *values[CALL_MAX_VALUES + 1];
} Statement;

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
extern PGresult *call_database(CallKind kind, const Statement *statement, DbError *error);

/* For a caller that runs a statement itself. */
extern DbStatus call_send(Db *db, const Statement *statement, const DbLimit *limit, DbError *error);

/* Logs a failure, and has the pool turn from a failed host. True if another try may work. */
extern bool call_failed(const Db *db, const DbError *error);
extern void call_log(const Db *db, const DbError *error);

extern void call_answer_failure(Answer *answer, const DbError *error);

/* A column of the first row; 0 for a NULL or no row. */
extern int64_t call_integer(const PGresult *result, int column);

#endif
