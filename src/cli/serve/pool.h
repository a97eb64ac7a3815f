/*
 * pool.h
 *		The database connections, shared out so that holders always get one.
 */
#ifndef LOCKFENCE_SERVE_POOL_H
#define LOCKFENCE_SERVE_POOL_H

#include "cli/db/db.h"

typedef enum Lane
{
	LANE_HOLDER,  /* renewals and releases: may use the whole pool */
	LANE_GENERAL, /* other short calls: leave a part of it to holders */
	LANE_WAITER	  /* calls that queue: use connections beyond the pool */
} Lane;

extern void pool_init(DbTarget *target, int size, int max_waiters);

/* On DB_OK, *db is open and must go back through pool_return(), open or not. */
extern DbStatus pool_take(Lane lane, Db *db, const DbLimit *limit, DbError *error);
extern void pool_return(Lane lane, Db *db);

/* Closes the idle connections to a host that has failed. */
extern void pool_forget_host(int host);

/* Closes connections beyond the pool's size that have long been idle. */
extern void pool_trim(void);
extern void pool_close(void);

#endif
