/*
 * shared.h
 *		Shared memory, without shared_preload_libraries.
 */
#ifndef LOCKFENCE_SHARED_H
#define LOCKFENCE_SHARED_H

#include "lib/dshash.h"
#include "storage/lwlock.h"
#include "utils/dsa.h"

#include "common/relations.h"

typedef enum LfSharedTable
{
	LF_TABLE_STATS,
	LF_TABLE_MAILBOXES,
	LF_TABLE_GUARDS,
	LF_TABLE_FENCE,
	LF_TABLE_UNFENCED,
	LF_TABLE_COUNT
} LfSharedTable;

extern dsa_area *lf_shared_area(void);
extern void lf_shared_init_lock(LWLock *lock);

/* One table for the whole server. Keys are compared as bytes: leave no padding. */
extern dshash_table *lf_shared_table(LfSharedTable which, size_t key_size, size_t entry_size);

/*
 * An install's entry in a table, made on first use. It starts with its
 * LfInstall, and stays at its address until the server stops.
 */
extern void *lf_shared_state(LfSharedTable which, LfInstall install, size_t size,
							 void (*initialize)(void *state));

/* The wall clock, minus the monotonic one, when this was first called on the server. */
extern int64 lf_shared_clock_offset(void);

/* For _PG_init. If the library is preloaded, it takes its few bytes at the server's start. */
extern void lf_shared_reserve(void);

#endif
