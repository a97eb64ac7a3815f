/*
 * lifecycle.h
 *		How a keeper takes over a mailbox, and when it gives way.
 */
#ifndef LOCKFENCE_LIFECYCLE_H
#define LOCKFENCE_LIFECYCLE_H

#include "lock/keeper/state.h"

/* Returns false if the mailbox has a keeper. Otherwise it is ours until we exit. */
extern bool lifecycle_begin(Keeper *keeper);

/* Whether to exit, so that another database's keeper can have the worker slot. */
extern bool lifecycle_should_yield(Keeper *keeper, TimestampTz now);

/* Whether to exit, so that the database can be dropped, renamed, moved or copied. */
extern bool lifecycle_database_is_wanted(void);

/* Frees the places in other databases that no keeper has come back for, as after DROP DATABASE. */
extern void lifecycle_clear_abandoned_rosters(TimestampTz now);

#endif
