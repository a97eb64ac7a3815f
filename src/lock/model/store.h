/*
 * store.h
 *		The lock table.
 */
#ifndef LOCKFENCE_STORE_H
#define LOCKFENCE_STORE_H

#include "access/htup.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

#include "lock/ipc/mailbox.h"

/* The table, open for one transaction. */
typedef struct Store
{
	Relation table;
	Snapshot snapshot;
	TimestampTz epoch;
	BlockNumber blocks;

	/* What the writes have left for the sweeper. */
	int64 bytes_inserted;
	int dead; /* row versions that only a vacuum can remove */
	TimestampTz earliest_end;
} Store;

/* Where a lock's row was last seen. All zero for nowhere. */
typedef struct RowAddress
{
	Oid file;
	ItemPointerData tid;
} RowAddress;

/* The caller has locked the table, and has an active snapshot. */
extern void store_open(Store *store, const Mailbox *mailbox);
extern void store_close(Store *store);

/* A lock with no row reads as free. Write a row once at most in a transaction. */
extern bool store_read(const Store *store, const char *name, RowAddress *address, Lease *lease);
extern void store_write(Store *store, const char *name, RowAddress *address, const Lease *lease);
extern void store_decode(const Store *store, HeapTuple row, Lease *lease);
extern int64 store_room_for(HeapTuple row);

/* For backends: the latest committed state, whatever their isolation level. */
extern bool store_peek(const Mailbox *mailbox, const char *name, Lease *lease);

#endif
