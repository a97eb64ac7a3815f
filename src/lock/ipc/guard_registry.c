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
 * leaves a tombstone here, until that batch is visible. Each side writes before it
 * looks, so at least one of them finds the other.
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
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/stats.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/guard_registry.h"

/* The keeper looks at superseded transactions so often, in case evict_after has changed. */
#define EVICTION_RECHECK_INTERVAL MILLISECONDS(250)

/* After so many guards, it goes back to its calls. */
#define EVICTION_SLICE 2000

/* A lock's guards share an entry, while each tombstone is filed under its own token. */
#define ALL_TOKENS 0

typedef struct GuardKey
{
	LfInstall install;
	uint64 hash;
} GuardKey;

typedef struct GuardedLock
{
	GuardKey key;
	dsa_pointer first;
	int commits; /* how many of its guards are committing */
} GuardedLock;

typedef struct SupersededLock
{
	pairingheap_node link;
	GuardKey key;
	TimestampTz at;
} SupersededLock;

struct SharedGuard
{
	GuardKey key;
	dsa_pointer self;
	dsa_pointer previous;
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
key_of(LfInstall install, const char *name, int64 token)
{
	return (GuardKey){
		.install = install,
		.hash = hash_bytes_extended((const unsigned char *) name, (int) strlen(name), token)};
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

	guard->key = key_of(install, name, pid == 0 ? token : ALL_TOKENS);
	guard->self = address;
	guard->token = token;
	guard->pid = pid;
	guard->capacity = capacity;
	memcpy(guard->name, name, name_size);

	lock = enter(guard->key);
	guard->next = lock->first;
	if (DsaPointerIsValid(guard->next))
		guard_at(guard->next)->previous = address;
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

	if (DsaPointerIsValid(guard->previous))
		guard_at(guard->previous)->next = guard->next;
	else
		lock->first = guard->next;
	if (DsaPointerIsValid(guard->next))
		guard_at(guard->next)->previous = guard->previous;
	lock->commits -= guard->committing;
	leave(lock);
	dsa_free(lf_shared_area(), guard->self);
}

static bool
has_tombstone(const SharedGuard *guard)
{
	GuardKey key = key_of(guard->key.install, guard->name, guard->token);
	GuardedLock *lock = dshash_find(registry(), &key, false);
	bool found = false;

	if (lock == NULL)
		return false;
	foreach_guard(other, lock)
	{
		if (other->pid == 0 && other->token == guard->token &&
			strcmp(other->name, guard->name) == 0)
			found = true;
	}
	dshash_release_lock(registry(), lock);
	return found;
}

bool
guard_begin_commit(SharedGuard *guard)
{
	GuardedLock *lock = enter(guard->key);

	lock->commits += !guard->committing;
	guard->committing = true;
	leave(lock);
	return !has_tombstone(guard);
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

static int
by_token(const ListCell *a, const ListCell *b)
{
	int64 first = ((const SharedGuard *) lfirst(a))->token;
	int64 second = ((const SharedGuard *) lfirst(b))->token;

	return (first > second) - (first < second);
}

/* The guards are in the order of their tokens. */
static List *
stale_commits(const GuardedLock *lock, const char *name, const Holders *holders)
{
	List *guards = NIL;

	if (lock->commits == 0)
		return NIL;
	foreach_guard(guard, lock)
	{
		if (guard->committing && is_stale(guard, name, holders))
			guards = lappend(guards, guard);
	}
	list_sort(guards, by_token);
	return guards;
}

bool
guards_permit_grant(const GuardWatch *watch, const char *name, Holders *holders, const Terms *terms)
{
	GuardKey key = key_of(watch->install, name, ALL_TOKENS);
	GuardedLock *lock = dshash_find(registry(), &key, false);
	int count = list_length(holders->grants);
	const SharedGuard *previous = NULL;
	const ListCell *cell;
	List *commits;
	int capacity;

	Assert(holders_admit(holders, terms));
	if (lock == NULL)
		return true;

	/* A grant keeps its place for as long as a commit that it guards is under way. */
	capacity = Min(holders_capacity(holders), terms_capacity(terms));
	commits = stale_commits(lock, name, holders);
	foreach(cell, commits)
	{
		const SharedGuard *guard = lfirst(cell);

		count += previous == NULL || previous->token != guard->token;
		capacity = Min(capacity, guard->capacity);
		previous = guard;
	}
	dshash_release_lock(registry(), lock);
	list_free(commits);
	return count < capacity;
}

static int
earlier_superseded_first(const pairingheap_node *a, const pairingheap_node *b, void *argument)
{
	return timestamp_cmp_internal(pairingheap_const_container(SupersededLock, link, b)->at,
								  pairingheap_const_container(SupersededLock, link, a)->at);
}

static void
note_superseded(GuardWatch *watch, GuardKey key, TimestampTz at)
{
	SupersededLock *lock = MemoryContextAlloc(TopMemoryContext, sizeof(SupersededLock));

	*lock = (SupersededLock){.key = key, .at = at};
	watch->superseded_locks.ph_compare = earlier_superseded_first;
	pairingheap_add(&watch->superseded_locks, &lock->link);
	watch->eviction_due_at = at;
	watch->awaits_eviction = true;
}

void
guards_note_grant(GuardWatch *watch, const char *name, Holders *holders, TimestampTz now)
{
	GuardKey key = key_of(watch->install, name, ALL_TOKENS);
	GuardedLock *lock = dshash_find(registry(), &key, true);
	int64 newest = ((const Grant *) llast(holders->grants))->lease.token;
	bool supersedes = false;

	if (lock == NULL)
		return;
	foreach_guard(guard, lock)
	{
		if (guard->successor == 0 && guard->token < newest && is_stale(guard, name, holders) &&
			list_length(holders->grants) >= Min(guard->capacity, holders_capacity(holders)))
		{
			guard->successor = newest;
			guard->superseded_at = now;
			supersedes = true;
		}
	}
	dshash_release_lock(registry(), lock);
	if (supersedes)
		note_superseded(watch, key, now);
}

static bool
awaits_eviction(const SharedGuard *guard)
{
	return guard->successor != 0 && !guard->evicted;
}

/* This is the one walk over all guards: when a keeper starts, or eviction is turned on. */
static void
find_superseded_locks(GuardWatch *watch)
{
	dshash_seq_status scan;
	const GuardedLock *lock;

	dshash_seq_init(&scan, registry(), false);
	while ((lock = dshash_seq_next(&scan)) != NULL)
	{
		TimestampTz noted_at = NEVER;

		if (memcmp(&lock->key.install, &watch->install, sizeof(LfInstall)) != 0)
			continue;
		foreach_guard(guard, lock)
		{
			if (awaits_eviction(guard) && guard->superseded_at != noted_at)
			{
				noted_at = guard->superseded_at;
				note_superseded(watch, lock->key, noted_at);
			}
		}
	}
	dshash_seq_term(&scan);
}

/*
 * The caller holds the partition lock, which the victim needs to end its
 * transaction. So the signal cannot hit a later one.
 */
static void
evict(GuardWatch *watch, SharedGuard *guard)
{
	MemoryContext caller_context;
	StringInfoData quoted_name;

	guard->evicted = true;
	if (list_member_int(watch->victims, guard->pid))
		return;
	caller_context = MemoryContextSwitchTo(TopMemoryContext);
	watch->victims = lappend_int(watch->victims, guard->pid);
	MemoryContextSwitchTo(caller_context);

	initStringInfo(&quoted_name);
	escape_json(&quoted_name, guard->name);
	ereport(LOG, errmsg("lockfence is evicting process %d", guard->pid),
			errdetail("Its transaction is guarded by token %lld of lock %s, which has since been "
					  "granted with token %lld.",
					  (long long) guard->token, quoted_name.data, (long long) guard->successor));

	/* The process group includes any COPY ... PROGRAM. pg_terminate_backend does the same. */
	if (kill(-guard->pid, SIGTERM) != 0)
		(void) kill(guard->pid, SIGTERM);
}

/* Returns when the next guard is due of those that were superseded by then, or NEVER. */
static TimestampTz
evict_from(GuardWatch *watch, const SupersededLock *superseded, int evict_after, TimestampTz now,
		   int *budget)
{
	GuardedLock *lock = dshash_find(registry(), &superseded->key, true);
	TimestampTz next_due_at = NEVER;

	if (lock == NULL)
		return NEVER;
	foreach_guard(guard, lock)
	{
		TimestampTz due_at = guard->superseded_at + MILLISECONDS(evict_after);

		(*budget)--;
		if (!awaits_eviction(guard))
			continue;
		if (due_at <= now)
			evict(watch, guard);
		else if (guard->superseded_at <= superseded->at)
			next_due_at = Min(next_due_at, due_at);
	}
	dshash_release_lock(registry(), lock);
	return next_due_at;
}

void
guards_evict(GuardWatch *watch, int evict_after, TimestampTz now)
{
	int earlier_victims = list_length(watch->victims);
	bool is_on = evict_after >= 0;
	TimestampTz due_at = NEVER;
	int budget = EVICTION_SLICE;

	if (is_on && !watch->knows_superseded_locks)
		find_superseded_locks(watch);
	watch->knows_superseded_locks = is_on;

	while (due_at == NEVER && !pairingheap_is_empty(&watch->superseded_locks))
	{
		SupersededLock *lock = pairingheap_container(SupersededLock, link,
													 pairingheap_first(&watch->superseded_locks));

		if (budget-- <= 0)
			due_at = now;
		else if (is_on)
			due_at = evict_from(watch, lock, evict_after, now, &budget);
		if (due_at == NEVER)
		{
			pairingheap_remove(&watch->superseded_locks, &lock->link);
			pfree(lock);
		}
	}
	lf_stats_add(watch->install, LF_STAT_EVICTIONS, list_length(watch->victims) - earlier_victims);

	if (due_at > now)
	{
		list_free(watch->victims);
		watch->victims = NIL;
	}
	watch->awaits_eviction = is_on && due_at != NEVER;
	watch->eviction_due_at =
		is_on && due_at == NEVER ? NEVER : Min(due_at, now + EVICTION_RECHECK_INTERVAL);
}
