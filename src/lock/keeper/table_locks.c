/*
 * table_locks.c
 *		The keeper's locks on the tables that a batch needs.
 *
 * The keeper never waits for a table, because whoever holds it may be waiting
 * for the keeper.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/syscache.h"

#include "common/catalog_version.h"
#include "common/monotonic.h"
#include "lock/keeper/table_locks.h"

#define BUSY_TABLE_RETRY_INTERVAL MILLISECONDS(5)
#define UPDATE_POLL_INTERVAL MILLISECONDS(100)

TablesState
tables_lock(TableLocks *locks, LfInstall install, TimestampTz now)
{
	bool has_leases = ConditionalLockRelationOid(install.leases, RowExclusiveLock);

	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(install.leases)))
		return TABLES_GONE;
	if (has_leases && !lf_catalog_is_current())
		locks->busy_until = now + UPDATE_POLL_INTERVAL;
	else if (has_leases &&
			 ConditionalLockRelationOid(lf_relation_oid(LF_HISTORY), RowExclusiveLock) &&
			 ConditionalLockRelationOid(lf_relation_oid(LF_POLICIES), AccessShareLock))
		return TABLES_LOCKED;
	else
		locks->busy_until = now + BUSY_TABLE_RETRY_INTERVAL;
	return TABLES_BUSY;
}

uint64
tables_lease_version(TableLocks *locks)
{
	return lf_relation_version(LF_LEASES);
}
