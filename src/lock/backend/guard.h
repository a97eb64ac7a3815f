/*
 * guard.h
 *		A transaction's guards. for_fence.h has the calls that make them.
 */
#ifndef LOCKFENCE_GUARD_H
#define LOCKFENCE_GUARD_H

#include "lock/for_fence.h"

extern bool lf_transaction_is_guarded(void);

/* For the end of a transaction, once its outcome is visible. */
extern void lf_drop_guards(void);

#endif
