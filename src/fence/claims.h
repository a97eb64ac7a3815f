/*
 * claims.h
 *		What each open transaction has brought to which fence, for all to see.
 */
#ifndef LOCKFENCE_CLAIMS_H
#define LOCKFENCE_CLAIMS_H

#include "storage/lwlock.h"
#include "storage/proc.h"

#include "fence/marks.h"

#define MAX_MARK_CLAIMS 96
#define MAX_ROW_CLAIMS 96

/* The highest token brought to one mark, or to any key of one table. */
typedef struct MarkClaim
{
	uint64 subject;
	int64 token;
	SubTransactionId made_in;
} MarkClaim;

/* A row of a per-key table that was locked in order to be written. */
typedef struct RowClaim
{
	Oid table;
	Oid relation; /* the table, or a partition of it */
	ItemPointerData version;
	uint64 subject; /* its key's mark */
	SubTransactionId made_in;
} RowClaim;

typedef struct Eviction
{
	int by_pid; /* 0 while the transaction has not been evicted */
	int64 by_token;
	int64 own_token;
	NameData table;
} Eviction;

/* One backend's. Only that backend changes them, except for the eviction. */
typedef struct Claims
{
	LWLock lock;
	Oid database;
	int64 since; /* the transaction's first claim, on the monotonic clock */
	int mark_count;
	int row_count;
	Eviction eviction;
	MarkClaim marks[MAX_MARK_CLAIMS];
	RowClaim rows[MAX_ROW_CLAIMS];
} Claims;

static inline uint64
lf_any_key_subject(Oid table)
{
	return hash_bytes_uint32_extended(table, 1);
}

extern void lf_attach_claims(void);

extern void lf_claim_mark(MarkId id, int64 token);
extern void lf_claim_row(MarkId id, Oid relation, ItemPointerData version);

/* Whether some transaction has brought this token to the mark, or a higher one. */
extern bool lf_is_claimed(MarkId id, int64 token);

/* These two are safe in a signal handler. The first gives NULL for a prepared transaction. */
extern Claims *lf_claims_of(const PGPROC *proc);
extern int64 lf_claimed_token(const Claims *claims, uint64 subject); /* 0 if none */

#endif
