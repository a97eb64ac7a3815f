/*
 * table_locks.c
 *		The keeper's locks on the tables that a batch needs.
 *
 * They are all taken before the batch, so that nothing in it can block. Those
 * that it may not need are tried too, because that is how the keeper finds the
 * commands that hold up guards and completions.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/relcache.h"
#include "utils/syscache.h"

#include "common/catalog_version.h"
#include "common/monotonic.h"
#include "lock/keeper/right_of_way.h"
#include "lock/keeper/table_locks.h"

#define BUSY_TABLE_RETRY_INTERVAL MILLISECONDS(5)
#define UPDATE_POLL_INTERVAL MILLISECONDS(100)

/* The keeper's patience is with all commands together, or they could take turns. */
static bool
is_overdue(TimestampTz since, TimestampTz now)
{
	return since != 0 && now - since >= QUEUE_PATIENCE;
}

/* A command can lock an index without its table. */
static bool
lock_indexes(Oid table_id, bool overdue)
{
	Relation table = table_open(table_id, NoLock);
	const List *indexes = RelationGetIndexList(table);
	const ListCell *cell;

	table_close(table, NoLock);
	foreach(cell, indexes)
	{
		if (!lock_with_right_of_way(lfirst_oid(cell), RowExclusiveLock, overdue))
			return false;
	}
	return true;
}

static bool
lock_relation(LfRelation relation, LOCKMODE mode, bool overdue)
{
	return lock_with_right_of_way(lf_relation_oid(relation), mode, overdue);
}

/* Returns whether the batch can go ahead. If it can open the runs, it needs their indexes too. */
static bool
lock_optional_tables(TableLocks *locks, bool is_stalled, TimestampTz now)
{
	bool overdue = is_overdue(locks->hindered_since, now) || is_stalled;
	bool has_origin = lock_relation(LF_ORIGIN, RowExclusiveLock, overdue);
	bool has_memory = lock_relation(LF_STANDBY_MEMORY, RowExclusiveLock, overdue);
	bool has_runs = lock_relation(LF_RUNS, RowExclusiveLock, overdue);

	if (has_origin && has_memory && has_runs)
		locks->hindered_since = 0;
	else if (overdue || locks->hindered_since == 0)
		locks->hindered_since = now;

	/* A new keeper has to read the first two. */
	return (locks->has_begun || (has_origin && has_memory)) &&
		   (!has_runs || lock_indexes(lf_relation_oid(LF_RUNS), is_stalled));
}

static bool
is_gone(LfInstall install)
{
	return !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(install.leases));
}

TablesState
tables_lock(TableLocks *locks, LfInstall install, TimestampTz now)
{
	bool overdue = is_overdue(locks->stalled_since, now);

	/* Until the update there are no lock calls to protect, and it must be free to wait. */
	bool has_leases = !is_gone(install) && lf_catalog_is_current() &&
					  lock_with_right_of_way(install.leases, RowExclusiveLock, overdue);

	if (is_gone(install))
		return TABLES_GONE;
	if (!lf_catalog_is_current())
	{
		locks->busy_until = now + UPDATE_POLL_INTERVAL;
		return TABLES_BUSY;
	}
	if (has_leases && lock_indexes(install.leases, overdue) &&
		lock_relation(LF_HISTORY, RowExclusiveLock, overdue) &&
		lock_indexes(lf_relation_oid(LF_HISTORY), overdue) &&
		lock_relation(LF_ATTEMPTS, RowExclusiveLock, overdue) &&
		lock_indexes(lf_relation_oid(LF_ATTEMPTS), overdue) &&
		lock_relation(LF_POLICIES, AccessShareLock, overdue) &&
		lock_relation(LF_TOKENS, RowExclusiveLock, overdue) &&
		lock_optional_tables(locks, overdue, now))
	{
		locks->stalled_since = 0;
		locks->has_begun = true;
		return TABLES_LOCKED;
	}

	if (locks->stalled_since == 0)
		locks->stalled_since = now;
	locks->busy_until = now + BUSY_TABLE_RETRY_INTERVAL;
	return TABLES_BUSY;
}
