/*
 * guard_registry.c
 *		Where guarded transactions and the keeper keep out of each other's way.
 *
 * A backend announces its commit here, then checks its grant in the table, and
 * withdraws once the commit is visible. The keeper looks here before each grant,
 * and holds back one that could not live beside a grant whose commit it finds.
 *
 * A guard that announces later is stopped by the table, unless the end of its
 * grant is in the keeper's own uncommitted batch. For those the keeper first
 * leaves a tombstone here, until that batch is visible.
 *
 * The registry is a shared hash table rather than heavyweight locks, so that a
 * transaction may have any number of guards, and so that the keeper can see
 * their tokens. An entry's partition lock protects it and its guards.
 */
#include "postgres.h"

#include <signal.h>

#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/json.h"

#include "common/stats.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/guard_registry.h"

/* The keeper looks at superseded transactions so often, in case evict_after has changed. */
#define EVICTION_RECHECK_INTERVAL MILLISECONDS(250)

typedef struct GuardKey
{
	LfInstall install;
	uint64 name_hash;
} GuardKey;

typedef struct GuardedLock
{
	GuardKey key;
	dsa_pointer first;
} GuardedLock;

struct SharedGuard
{
	GuardKey key;
	dsa_pointer self;
	dsa_pointer next;
	int64 token;
	int pid;	  /* 0 in a tombstone */
	int capacity; /* of its grant */
	bool committing;
	bool evicted;
	int64 successor; /* the token that superseded it, or 0 */
	TimestampTz superseded_at;
	SharedGuard *next_tombstone; /* an address in the keeper */
	char name[FLEXIBLE_ARRAY_MEMBER];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_guard(guard, lock)                                                                 \
	for (SharedGuard *guard = guard_at((lock)->first); (guard) != NULL;                            \
		 (guard) = guard_at((guard)->next))
/* NOLINTEND(bugprone-macro-parentheses) */

static dshash_table *
registry(void)
{
	return lf_shared_table(LF_TABLE_GUARDS, sizeof(GuardKey), sizeof(GuardedLock));
}

static SharedGuard *
guard_at(dsa_pointer address)
{
	return dsa_get_address(lf_shared_area(), address);
}

static GuardKey
key_of(LfInstall install, const char *name)
{
	return (GuardKey){.install = install,
					  .name_hash =
						  hash_bytes_extended((const unsigned char *) name, (int) strlen(name), 0)};
}

static GuardedLock *
enter(GuardKey key)
{
	bool found;
	GuardedLock *lock = dshash_find_or_insert(registry(), &key, &found);

	if (!found)
		*lock = (GuardedLock){.key = key};
	return lock;
}

static void
leave(GuardedLock *lock)
{
	if (DsaPointerIsValid(lock->first))
		dshash_release_lock(registry(), lock);
	else
		dshash_delete_entry(registry(), lock);
}

static SharedGuard *
add_guard(LfInstall install, const char *name, int64 token, int capacity, int pid)
{
	size_t name_size = strlen(name) + 1;
	dsa_pointer address = dsa_allocate0(lf_shared_area(), sizeof(SharedGuard) + name_size);
	SharedGuard *guard = guard_at(address);
	GuardedLock *lock;

	guard->key = key_of(install, name);
	guard->self = address;
	guard->token = token;
	guard->pid = pid;
	guard->capacity = capacity;
	memcpy(guard->name, name, name_size);

	lock = enter(guard->key);
	guard->next = lock->first;
	lock->first = address;
	leave(lock);
	return guard;
}

SharedGuard *
guard_register(LfInstall install, const char *name, const Lease *lease)
{
	return add_guard(install, name, lease->token, terms_capacity(&lease->terms), MyProcPid);
}

void
guard_unregister(SharedGuard *guard)
{
	GuardedLock *lock = dshash_find(registry(), &guard->key, true);
	dsa_pointer *link = &lock->first;

	while (*link != guard->self)
		link = &guard_at(*link)->next;
	*link = guard->next;
	leave(lock);
	dsa_free(lf_shared_area(), guard->self);
}

bool
guard_begin_commit(SharedGuard *guard)
{
	GuardedLock *lock = enter(guard->key);
	bool allowed = true;

	foreach_guard(other, lock)
	{
		if (other->pid == 0 && other->token == guard->token &&
			strcmp(other->name, guard->name) == 0)
			allowed = false;
	}
	guard->committing = allowed;
	leave(lock);
	return allowed;
}

void
guards_add_tombstone(GuardWatch *watch, const char *name, int64 token)
{
	SharedGuard *tombstone = add_guard(watch->install, name, token, 0, 0);

	tombstone->next_tombstone = watch->tombstones;
	watch->tombstones = tombstone;
}

void
guards_remove_tombstones(GuardWatch *watch)
{
	while (watch->tombstones != NULL)
	{
		SharedGuard *tombstone = watch->tombstones;

		watch->tombstones = tombstone->next_tombstone;
		guard_unregister(tombstone);
	}
}

static bool
is_stale(const SharedGuard *guard, const char *name, const Holders *holders)
{
	return guard->pid != 0 && holders_find_live(holders, guard->token) == NULL &&
		   strcmp(guard->name, name) == 0;
}

static bool
is_last_commit_of_grant(const SharedGuard *guard)
{
	for (const SharedGuard *other = guard_at(guard->next); other != NULL;
		 other = guard_at(other->next))
	{
		if (other->committing && other->token == guard->token &&
			strcmp(other->name, guard->name) == 0)
			return false;
	}
	return true;
}

bool
guards_permit_grant(const GuardWatch *watch, const char *name, Holders *holders, const Terms *terms)
{
	GuardKey key = key_of(watch->install, name);
	GuardedLock *lock = dshash_find(registry(), &key, false);
	int count = list_length(holders->grants);
	int capacity;

	Assert(holders_admit(holders, terms));
	if (lock == NULL)
		return true;

	/* A grant keeps its place for as long as a commit that it guards is under way. */
	capacity = Min(holders_capacity(holders), terms_capacity(terms));
	foreach_guard(guard, lock)
	{
		if (guard->committing && is_stale(guard, name, holders) && is_last_commit_of_grant(guard))
		{
			count++;
			capacity = Min(capacity, guard->capacity);
		}
	}
	dshash_release_lock(registry(), lock);
	return count < capacity;
}

void
guards_note_grant(GuardWatch *watch, const char *name, Holders *holders, TimestampTz now)
{
	GuardKey key = key_of(watch->install, name);
	GuardedLock *lock = dshash_find(registry(), &key, true);
	int64 newest = ((const Grant *) llast(holders->grants))->lease.token;

	if (lock == NULL)
		return;
	foreach_guard(guard, lock)
	{
		if (guard->successor == 0 && guard->token < newest && is_stale(guard, name, holders) &&
			list_length(holders->grants) >= Min(guard->capacity, holders_capacity(holders)))
		{
			guard->successor = newest;
			guard->superseded_at = now;
			watch->eviction_due_at = now;
			watch->awaits_eviction = true;
		}
	}
	dshash_release_lock(registry(), lock);
}

static GuardedLock *
next_lock_of(dshash_seq_status *scan, LfInstall install)
{
	GuardedLock *lock;

	while ((lock = dshash_seq_next(scan)) != NULL)
	{
		if (memcmp(&lock->key.install, &install, sizeof(install)) == 0)
			return lock;
	}
	dshash_seq_term(scan);
	return NULL;
}

/*
 * The caller holds the partition lock, which the victim needs to end its
 * transaction. So the signal cannot hit a later one.
 */
static void
evict(SharedGuard *guard)
{
	StringInfoData quoted_name;

	initStringInfo(&quoted_name);
	escape_json(&quoted_name, guard->name);
	ereport(LOG, errmsg("lockfence is evicting process %d", guard->pid),
			errdetail("Its transaction is guarded by token %lld of lock %s, which has since been "
					  "granted with token %lld.",
					  (long long) guard->token, quoted_name.data, (long long) guard->successor));

	/* The process group includes any COPY ... PROGRAM. pg_terminate_backend does the same. */
	if (kill(-guard->pid, SIGTERM) != 0)
		(void) kill(guard->pid, SIGTERM);
	guard->evicted = true;
}

void
guards_evict(GuardWatch *watch, int evict_after, TimestampTz now)
{
	List *victims = NIL;
	dshash_seq_status scan;
	const GuardedLock *lock;

	watch->eviction_due_at = NEVER;
	watch->awaits_eviction = false;
	dshash_seq_init(&scan, registry(), true);
	while ((lock = next_lock_of(&scan, watch->install)) != NULL)
	{
		foreach_guard(guard, lock)
		{
			TimestampTz due_at =
				evict_after < 0 ? NEVER : guard->superseded_at + MILLISECONDS(evict_after);

			if (guard->successor == 0 || guard->evicted)
				continue;
			if (now < due_at)
			{
				watch->eviction_due_at =
					Min(watch->eviction_due_at, Min(due_at, now + EVICTION_RECHECK_INTERVAL));
				watch->awaits_eviction = evict_after >= 0;
			}
			else if (list_member_int(victims, guard->pid))
				guard->evicted = true;
			else
			{
				evict(guard);
				victims = lappend_int(victims, guard->pid);
			}
		}
	}
	lf_stats_add(watch->install, LF_STAT_EVICTIONS, list_length(victims));
}
