/*
 * history.h
 *		The table of grants that have ended.
 */
#ifndef LOCKFENCE_HISTORY_H
#define LOCKFENCE_HISTORY_H

#include "lock/model/journal.h"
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
	const char *by;		/* the role that forced it, or NULL */
	const char *detail; /* that fail was given, or NULL */
} Ending;

extern JournalTable history_table;

extern const char *end_reason_name(EndReason reason);
extern void history_append(Journal *history, const Grant *grant, const Ending *ending);

/* For anyone. False if it has no row for that grant, or the catalog has no history. */
extern bool history_find(const char *name, int64 token, Ending *ending);

#endif
