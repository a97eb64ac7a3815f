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
	TimestampTz busy_until; /* the keeper does not try again before this */
} TableLocks;

typedef enum TablesState
{
	TABLES_LOCKED,
	TABLES_BUSY, /* somebody else has one, or the extension has yet to be updated */
	TABLES_GONE
} TablesState;

/* It needs a transaction, and never waits. */
extern TablesState tables_lock(TableLocks *locks, LfInstall install, TimestampTz now);

/* This is never 0, and changes when the keeper must read the lock table anew. */
extern uint64 tables_lease_version(TableLocks *locks);

#endif
