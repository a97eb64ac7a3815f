/*
 * guard.h
 *		A transaction's guards. for_fence.h has the calls that make them.
 */
#ifndef LOCKFENCE_GUARD_H
#define LOCKFENCE_GUARD_H

#include "lock/for_fence.h"
#include "lock/model/lease.h"

/* As lf_guard, but gives the grant. */
extern const Lease *guard_transaction(const char *name, int64 token);

/* Whether it has written, or is guarded. */
extern bool transaction_has_work(void);

/* For the end of a transaction, once its outcome is visible. */
extern void lf_drop_guards(void);

#endif
