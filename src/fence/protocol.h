/*
 * protocol.h
 *		The locking that orders the writers of one mark. See README.
 */
#ifndef LOCKFENCE_PROTOCOL_H
#define LOCKFENCE_PROTOCOL_H

#include "storage/lock.h"

#include "fence/marks.h"

/*
 * These two bring a mark to "token" and hold it there until the transaction
 * ends. If they find it higher, they leave it, and *mark says so.
 *
 * The first returns false if the table has no base mark yet. The second takes
 * the mark as just read. If that does not exist, the floor stands for it.
 */
extern bool lf_hold_table_mark(Mark *mark, int64 token);
extern void lf_hold_key_mark(Mark *mark, int64 token);

/* Raises an existing base mark to at least "token", under a row lock alone. Returns its token. */
extern int64 lf_raise_floor(Oid table, int64 token);

/*
 * Waits until nobody else is raising a whole-table mark, unless the token is
 * stale anyway. A statement that may touch no row must not evict the raiser, so
 * it does not wait either if its token is the highest there.
 */
extern void lf_wait_for_raiser(Oid table, int64 token, bool may_evict);

/* For Asserts: whether this transaction holds the mark, and it equals the token. */
extern bool lf_is_holding(MarkId id, int64 token);

/* True if the table has no base mark. Others then wait for this transaction to make it. */
extern bool lf_reserve_seeding(Oid table);

extern bool lf_is_fence_lock(const LOCKTAG *tag);
extern bool lf_is_table_gate(const LOCKTAG *tag);

#endif
