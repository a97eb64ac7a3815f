/*
 * for_fence.h
 *		All that the fence asks of the locks: guards, and some of the keeper's time.
 */
#ifndef LOCKFENCE_FOR_FENCE_H
#define LOCKFENCE_FOR_FENCE_H

/*
 * Raises LF001 unless the grant is live now. From here on, or until a rollback
 * to an earlier savepoint, the transaction commits only while it is live.
 * Returns whether the grant is exclusive, and so gives a right to write.
 */
extern bool lf_guard(const char *name, int64 token);

/* The token of this transaction's latest guard on an exclusive grant of the lock, or 0. */
extern int64 lf_guarded_token(const char *name);

/* Work that each database's keeper does on the side, for as long as it runs. */
typedef struct LfKeeperTask
{
	/*
	 * Called in a transaction, every quarter of a second at least, and also
	 * while the lock table is locked. Returns the microseconds until it is due again.
	 */
	int64 (*run)(void);

	/*
	 * Whether somebody who cannot call for a keeper depends on one. It then
	 * keeps its worker slot, and starts a successor if it is terminated. Called
	 * outside a transaction, and must not fail.
	 */
	bool (*is_awaited)(void);
} LfKeeperTask;

/* For _PG_init. There is room for one task. */
extern void lf_set_keeper_task(LfKeeperTask given);

/* Starts this database's keeper unless it runs. Cheap if it does. Does not wait for it. */
extern void lf_ensure_keeper(void);

#endif
