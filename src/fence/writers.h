/*
 * writers.h
 *		The tokens of each open transaction, for all to see.
 */
#ifndef LOCKFENCE_WRITERS_H
#define LOCKFENCE_WRITERS_H

#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/proc.h"

#include "fence/marks.h"

#define MAX_MARK_TOKENS 96
#define MAX_LOCKED_ROWS 96
#define MAX_PENDING_WRITES 16

/* The highest token brought to one mark, or to any key of one table. */
typedef struct MarkToken
{
	uint64 mark; /* from lf_mark_hash or lf_any_key_hash */
	int64 token;
	Oid table;
	SubTransactionId made_in;
} MarkToken;

/* A row of a per-key table that was locked in order to be written. */
typedef struct LockedRow
{
	Oid table;
	Oid relation; /* the table, or a partition of it */
	ItemPointerData version;
	uint64 mark; /* its key's */
	SubTransactionId made_in;
} LockedRow;

typedef enum WriteScope
{
	WHOLE_TABLE,
	ONE_KEY,
	ROW_OF_ANY_KEY
} WriteScope;

/* A write on whose behalf the process may be waiting. */
typedef struct PendingWrite
{
	int64 token; /* 0 once it has ended */
	Oid table;
	WriteScope scope;
	bool is_at_mark; /* as opposed to a statement that may wait for rows */
	uint64 mark;
	int64 evict_after; /* microseconds */
	bool wins_deadlocks;
	NameData table_name;

	/* Set by lf_publish_pending. */
	uint64 id;
	int64 since;
	SubTransactionId made_in;
} PendingWrite;

typedef struct Eviction
{
	int by_pid; /* 0 while the transaction has not been evicted */
	int64 by_token;
	int64 own_token;
	bool breaks_deadlock;
	NameData table;
} Eviction;

/* One process's slot. Its times are on the monotonic clock. */
typedef struct Writer
{
	/* Changed by that process, under the lock. */
	LWLock lock;
	Oid database;
	int pid;
	PGPROC *proc;
	bool is_keeper;
	int token_count;
	int row_count;
	int pending_count;
	int64 tokens_since;	   /* the transaction's first token */
	int64 statement_since; /* the first pending write of the client's statement */

	/* Changed by whoever judges it, under the lock. */
	int64 blocking_since; /* when it first kept a higher token waiting, or 0 */
	int64 held_up_since;  /* when it first waited for a lower one, if after statement_since */
	Eviction eviction;

	PendingWrite pending[MAX_PENDING_WRITES];
	MarkToken tokens[MAX_MARK_TOKENS];
	LockedRow rows[MAX_LOCKED_ROWS];
} Writer;

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_writer(writer)                                                                     \
	for (Writer *writer = lf_next_writer(NULL); (writer) != NULL; (writer) = lf_next_writer(writer))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline uint64
lf_any_key_hash(Oid table)
{
	return hash_bytes_uint32_extended(table, 1);
}

extern Writer *lf_my_writer(void);

/* Steps through this database's slots in use. Takes no lock, so each may be free by now. */
extern Writer *lf_next_writer(const Writer *previous);

/* The keeper announces itself, for as long as it looks at pending writes. */
extern void lf_announce_keeper(void);
extern bool lf_has_keeper(void);

/* Until this time nobody should wait for a keeper to start, as the last one did not. */
extern pg_atomic_uint64 *lf_no_keeper_until(void);

/* Each of these lasts until its subtransaction ends, at the longest. */
extern void lf_publish_token(MarkId id, int64 token);
extern void lf_publish_row(MarkId id, Oid relation, ItemPointerData version);
extern uint64 lf_publish_pending(const PendingWrite *write); /* returns its id */
extern void lf_withdraw_pending(uint64 id);					 /* which may be gone already */

/* The writer's highest token for that mark, or 0. The caller holds its lock. */
extern int64 lf_writer_token(const Writer *writer, uint64 mark);

/* Whether some transaction has brought this token to the mark, or a higher one. */
extern bool lf_is_token_in_use(MarkId id, int64 token);

/* Whether a higher token, which came before this transaction's first, waits awake for the mark. */
extern bool lf_would_overtake(const PendingWrite *write);

/*
 * Whether another transaction is at the write's table with another token. If two
 * publish theirs and then ask, at least one of them finds the other.
 */
extern bool lf_has_rival(const Writer *writer, const PendingWrite *write);

#endif
