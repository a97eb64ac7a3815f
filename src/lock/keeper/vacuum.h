/*
 * vacuum.h
 *		Has the lock table vacuumed when autovacuum would come too late.
 */
#ifndef LOCKFENCE_VACUUM_H
#define LOCKFENCE_VACUUM_H

#include "lock/keeper/batch.h"

extern void vacuum_note_dead_rows(int count);

/* Does not wait for it. */
extern void vacuum_if_needed(const Batch *batch);

/* The keeper has one such worker at a time. The launch fails if no slot is free. */
extern bool vacuum_is_running(void);
extern bool vacuum_launch(LfInstall install, const char *function);

/* These two concern only a worker that was launched with this function. */
extern bool vacuum_is_doing(const char *function);
extern void vacuum_stop(const char *function);

/* In the worker. */
extern void vacuum_table(bool full);

#endif
