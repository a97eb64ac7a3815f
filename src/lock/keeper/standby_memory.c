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
standby_memory_review(StandbyMemory *memory, bool *must_flush)
{
	if (!memory->is_read)
		memory->remembers = memory->is_stored =
			table_run_sql("SELECT FROM lockfence.standby_memory") > 0;
	memory->is_read = true;

	memory->remembers =
		lf_min_standbys() != 0 && (memory->remembers || quorum_has_synchronous_standby());
	if (memory->remembers != memory->is_stored &&
		ConditionalLockRelationOid(lf_relation_oid(LF_STANDBY_MEMORY), RowExclusiveLock))
	{
		(void) table_run_sql(memory->remembers
								 ? "INSERT INTO lockfence.standby_memory DEFAULT VALUES"
								 : "DELETE FROM lockfence.standby_memory");
		memory->is_stored = memory->remembers;
		*must_flush = true;
	}
	return memory->remembers;
}
