/*
 * table_locks.h
 *		The keeper's locks on the tables that a batch needs.
 */
#ifndef LOCKFENCE_TABLE_LOCKS_H
#define LOCKFENCE_TABLE_LOCKS_H

#include "datatype/timestamp.h"

#include "common/relations.h"

typedef struct TableLocks
{
	TimestampTz busy_until;		/* the keeper does not try again before this */
	TimestampTz stalled_since;	/* when it began to lack a relation that it needs, or 0 */
	TimestampTz hindered_since; /* the same, for one that a batch can do without */
	bool has_begun;				/* the first batch has had its tables */
} TableLocks;

typedef enum TablesState
{
	TABLES_LOCKED,
	TABLES_BUSY, /* somebody else has one, or the extension has yet to be updated */
	TABLES_GONE
} TablesState;

/*
 * It needs a transaction. It cancels the commands that are stuck in the keeper's
 * way, and waits only briefly for a table.
 */
extern TablesState tables_lock(TableLocks *locks, LfInstall install, TimestampTz now);

#endif
