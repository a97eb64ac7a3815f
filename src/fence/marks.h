/*
 * marks.h
 *		The table of marks. The callers do the locking; see README.
 */
#ifndef LOCKFENCE_MARKS_H
#define LOCKFENCE_MARKS_H

#include "access/htup.h"
#include "common/hashfn.h"
#include "nodes/lockoptions.h"
#include "storage/itemptr.h"
#include "utils/relcache.h"
#include "utils/tuplestore.h"

typedef struct MarkId
{
	Oid table;
	const char *key; /* NULL for the table's base mark */
} MarkId;

typedef struct Mark
{
	MarkId id;
	bool exists;
	int64 token;
	ItemPointerData version;
	bool written_by_me;
	bool created_by_me; /* inserted, and not changed since; from lf_mark_read */
	bool locked_by_me;
	TransactionId writer; /* another transaction that is changing it; from lf_mark_peek */
} Mark;

static inline uint64
lf_mark_hash(MarkId id)
{
	if (id.key == NULL)
		return hash_bytes_uint32_extended(id.table, 0);
	return hash_bytes_extended((const unsigned char *) id.key, (int) strlen(id.key), id.table);
}

/* Fills in the mark as committed by now, or as this transaction has left it. */
extern void lf_mark_read(Mark *mark);

/* The same, but sees uncommitted changes too, and names their writer. */
extern void lf_mark_peek(Mark *mark);

/* Reads the base mark. Its token is 0 if it is absent. */
extern Mark lf_read_floor(Oid table);

/* The id and token in a row of the table of marks. */
extern Mark lf_mark_in_row(Relation marks, HeapTuple row);

/* The highest mark of a key that is below "limit", or 0. */
extern int64 lf_highest_key_mark(Oid table, int64 limit);

/* Locks the version that was read. False if it has been replaced, or is busy and we may not wait.
 */
extern bool lf_mark_lock(const Mark *mark, LockTupleMode mode, LockWaitPolicy wait);

extern void lf_mark_write(Mark *mark, int64 token);

/* Deletes and counts the marks of keys that nobody holds, up to a token that the floor has reached.
 */
extern int64 lf_marks_delete_covered(Oid table, int64 token);

/* Copies all marks, and later in the transaction puts that copy into the emptied table. */
extern Tuplestorestate *lf_marks_save(void);
extern void lf_marks_put_back(Tuplestorestate *saved);

/* These need the table locked against writers. */
extern bool lf_marks_delete(Oid table); /* false if it had none */
extern void lf_marks_lower(Oid table, int64 token);
extern void lf_marks_merge_keys(Oid table);

#endif
