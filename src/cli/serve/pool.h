/*
 * pool.h
 *		The database connections, shared out so that holders always get one.
 */
#ifndef LOCKFENCE_SERVE_POOL_H
#define LOCKFENCE_SERVE_POOL_H

#include "cli/db/db.h"

typedef enum CallKind
{
	CALL_BY_HOLDER, /* renewals and releases: may use all but the scrapes' connection */
	CALL_SHORT,		/* other short calls: leave a part of the pool to holders */
	CALL_SLEEPING,	/* calls that sleep: take half of those others at most, or none */
	CALL_SCRAPE		/* /metrics: has one to itself, or in a small pool is a short call */
} CallKind;

extern void pool_init(DbTarget *target, int size);

/*
 * On DB_OK, *db is open and must go back through pool_return(), open or not.
 * A sleeping call waits for no connection, but gets DB_INTERRUPTED.
 */
extern DbStatus pool_take(CallKind kind, Db *db, const DbLimit *limit, DbError *error);
extern void pool_return(CallKind kind, Db *db);

/* Closes the idle connections to a host that has failed. */
extern void pool_forget_host(int host);
extern bool pool_has_turned_since(Millis time);

/* Closes the idle connections that the database has ended. */
extern void pool_close_ended(void);
extern void pool_close(void);

#endif
