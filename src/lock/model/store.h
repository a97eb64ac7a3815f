/*
 * store.h
 *		The lock table. A grant is a row, and a lock is the rows with its name.
 */
#ifndef LOCKFENCE_STORE_H
#define LOCKFENCE_STORE_H

#include "access/genam.h"
#include "executor/tuptable.h"
#include "lib/ilist.h"

#include "lock/model/lease.h"

/* Whom the keeper is working for: a call, or else a claim that has none, or else the sweeper. */
typedef struct Culprit
{
	struct Call *call;
	struct Claim *claim;
} Culprit;

typedef struct Grant
{
	const char *name;
	ItemPointerData row; /* invalid until it is first written */

	/* The keeper lists the grants whose rows it must write. */
	bool changed;
	dlist_node changed_link;
	Culprit changed_by; /* which fails if that does */

	TimestampTz completed_at; /* of its run, if the keeper has seen that record; otherwise 0 */
	Lease lease;
} Grant;

/* The table, open for one transaction. */
typedef struct Store
{
	Relation table;
	Snapshot snapshot;
	TimestampTz epoch;

	/* These are opened on first use. */
	IndexScanDesc scan;
	TupleTableSlot *slot;
	const char *sought;
	List *indexes;

	/* What the writes have left for the sweeper. */
	int64 bytes_inserted;
	int dead; /* row versions that only a vacuum can remove */
	TimestampTz earliest_end;
} Store;

/* Sees all that is committed now, whatever the isolation level. Holds its lock until closed. */
extern void store_open(Store *store, Oid leases, TimestampTz epoch);
extern void store_close(Store *store);

/* Steps through the rows of a lock, ended ones too. The name must last that long. */
extern void store_seek(Store *store, const char *name);
extern bool store_next(Store *store, Grant *grant);

/* Reads the row at grant->row, if it is there and has that name. */
extern bool store_fetch(const Store *store, const char *name, Grant *grant);

/* Opens the table for one row. */
extern bool store_peek(Oid leases, TimestampTz epoch, const char *name, int64 token, Lease *lease);

/* What the sweeper learns from some pages of the table. */
typedef struct Survey
{
	List *names;			  /* of the rows whose lease is over, and which nobody has locked */
	TimestampTz earliest_end; /* among the other rows */
	bool has_grace;			  /* an outage could extend one of the other rows */
} Survey;

/* Adds the rows of these pages to the survey. */
extern void store_survey(const Store *store, BlockNumber first, BlockNumber count, Moment at,
						 Survey *survey);
extern BlockNumber store_pages(const Store *store);

/* This changes when the table is rewritten. */
extern Oid store_file(const Store *store);

/* Only the keeper writes, and it writes a row once at most in a transaction. */
extern void store_write(Store *store, Grant *grant);
extern bool store_delete_unless_locked(Store *store, Grant *grant);

#endif
