/*
 * standby_memory.c
 *		Whether this database has ever had a synchronous standby.
 *
 * A failover manager empties synchronous_standby_names when it has lost its
 * standbys, and the server then looks like one that never had any. A row in
 * lockfence.standby_memory tells the two apart. It is replicated, and not dumped.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "common/settings.h"
#include "lock/ipc/quorum.h"
#include "lock/keeper/standby_memory.h"
#include "lock/model/tables.h"

bool
standby_memory_review(bool *must_flush)
{
	static bool is_read;
	static bool is_stored;
	static bool remembers;

	if (!is_read)
		remembers = is_stored = table_run_sql("SELECT FROM lockfence.standby_memory") > 0;
	is_read = true;

	remembers = lf_min_standbys() != 0 && (remembers || quorum_has_synchronous_standby());
	if (remembers != is_stored &&
		ConditionalLockRelationOid(lf_relation_oid(LF_STANDBY_MEMORY), RowExclusiveLock))
	{
		(void) table_run_sql(remembers ? "INSERT INTO lockfence.standby_memory DEFAULT VALUES"
									   : "DELETE FROM lockfence.standby_memory");
		is_stored = remembers;
		*must_flush = true;
	}
	return remembers;
}
