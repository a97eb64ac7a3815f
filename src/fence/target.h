/*
 * target.h
 *		The table, token and key that a call names.
 */
#ifndef LOCKFENCE_TARGET_H
#define LOCKFENCE_TARGET_H

#include "fmgr.h"
#include "storage/lockdefs.h"

#include "fence/definition.h"

/* The first argument. Rights are checked before any lock, so that a stranger blocks nobody. */
extern Oid lf_table_arg(FunctionCallInfo fcinfo, const char *call);
extern Relation lf_open_own_table(FunctionCallInfo fcinfo, const char *call, LOCKMODE mode);

extern Relation lf_open_table(Oid table, LOCKMODE mode);
extern Fence lf_required_fence(Relation rel);

/* Raises an error if the table only shares the fence of a partitioned table above it. */
extern void lf_check_is_root(Relation rel, const Fence *fence);

extern int64 lf_token_arg(FunctionCallInfo fcinfo, int position);

/* In the spelling that the marks use, or NULL. */
extern char *lf_key_arg(FunctionCallInfo fcinfo, int position, const Fence *fence);

#endif
