/*
 * guard.h
 *		Ties a transaction to a grant. This is all that the fence asks of the locks.
 */
#ifndef LOCKFENCE_GUARD_H
#define LOCKFENCE_GUARD_H

/*
 * Raises LF001 unless the grant is live now. From here on, or until a rollback
 * to an earlier savepoint, the transaction commits only while it is live.
 */
extern void lf_guard(const char *name, int64 token);

extern bool lf_transaction_is_guarded(void);

/* For the end of a transaction, once its outcome is visible. */
extern void lf_drop_guards(void);

#endif
