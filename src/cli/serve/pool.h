/*
 * pool.h
 *		The database connections, shared out so that holders always get one.
 */
#ifndef LOCKFENCE_SERVE_POOL_H
#define LOCKFENCE_SERVE_POOL_H

#include "cli/db/db.h"

typedef enum CallKind
{
	CALL_BY_HOLDER, /* renewals and releases: may use the whole pool */
	CALL_SHORT,		/* other short calls: leave a part of it to holders */
	CALL_WAITING	/* calls that queue: use connections beyond the pool */
} CallKind;

extern void pool_init(DbTarget *target, int size, int max_waiters);

/* On DB_OK, *db is open and must go back through pool_return(), open or not. */
extern DbStatus pool_take(CallKind kind, Db *db, const DbLimit *limit, DbError *error);
extern void pool_return(CallKind kind, Db *db);

/* Closes the idle connections to a host that has failed. */
extern void pool_forget_host(int host);

/* Closes connections beyond the pool's size that have long been idle. */
extern void pool_trim(void);
extern void pool_close(void);

#endif
