/*
 * database.h
 *		The committed contents of the extension's tables.
 */
#ifndef SIMULATOR_DATABASE_H
#define SIMULATOR_DATABASE_H

#include "lock/model/history.h"
#include "test/simulator/world/wal.h"

#define MAX_ROWS 512
#define MAX_RUNS 64
#define SYSTEM_IDENTIFIER 42

/* A lock's name is its number, after an "n". So is a run's, after an "r". */
typedef struct Row
{
	int name;
	TimestampTz epoch;
	Lease lease;
} Row;

typedef struct OriginRow
{
	int64 columns[4];
} OriginRow;

typedef enum ChangeKind
{
	CHANGE_ROW,
	CHANGE_HISTORY,
	CHANGE_ATTEMPT,
	CHANGE_RUN,
	CHANGE_ORIGIN,
	CHANGE_STANDBY_MEMORY,
	CHANGE_SEQUENCE
} ChangeKind;

typedef struct Change
{
	ChangeKind kind;
	struct Change *next;
	const struct Session *author; /* NULL for the keeper */

	/* A row's slot, an attempt's lock, a run, the standby memory's rows or the sequence's value. */
	int64 number;
	Row *row;	 /* NULL if it is deleted */
	int64 token; /* of an attempt or a run */
	char outcome[sizeof("completed")];
	Ending ending;
	OriginRow origin;
} Change;

typedef struct Database
{
	const Row *rows[MAX_ROWS];
	int slots;							 /* how many have ever been used */
	const WalRecord *run_done[MAX_RUNS]; /* the commit that completed each run, or NULL */
	int64 run_token[MAX_RUNS];
	OriginRow origin;
	XLogRecPtr origin_written;
	bool remembers_standby;
	int64 sequence;
	int64 sequence_logged; /* a crash sets the sequence to this */
} Database;

extern Database database;

extern void database_create(void);

/* Makes a commit visible. */
extern void database_apply(WalRecord *record);

/* Builds the tables again from the WAL. */
extern void database_recover(void);

static inline int
number_in(const char *name)
{
	int number = 0;

	for (const char *digit = name + 1; *digit != '\0'; digit++)
	{
		Assert(*digit >= '0' && *digit <= '9');
		number = 10 * number + (*digit - '0');
	}
	return number;
}

#endif
