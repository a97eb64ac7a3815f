/*
 * history.h
 *		The table of grants that have ended.
 */
#ifndef LOCKFENCE_HISTORY_H
#define LOCKFENCE_HISTORY_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "lock/model/store.h"

typedef enum EndReason
{
	END_EXPIRED,
	END_FORCED,
	END_DISCONNECTED,
	END_WITHDRAWN,
	END_RELEASED
} EndReason;

typedef struct Ending
{
	EndReason reason;
	TimestampTz at;
	TimestampTz renewed_at;
	const char *by; /* the role that forced it, or NULL */
} Ending;

/* The table, open for appending. All zero while it is closed. */
typedef struct History
{
	Relation table;
	List *indexes;
	int appended;
} History;

/* Rows are numbered in the order of their writing, in this column. */
#define HISTORY_NUMBER_COLUMN 1

/* For the keeper, which has locked the table. The first append opens it. */
extern void history_append(History *history, const Grant *grant, const Ending *ending);
extern void history_close(History *history);
extern int64 history_last_number(void);

/* For anyone. False if it has no row for that grant, or the catalog has no history. */
extern bool history_find(const char *name, int64 token, Ending *ending);

#endif
