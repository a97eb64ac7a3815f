/*
 * vacuum.c
 *		Has the keeper's tables vacuumed when autovacuum would come too late.
 *
 * Only a vacuum makes the room of deleted rows usable again. Autovacuum looks in
 * once a minute, in which a busy keeper can delete millions. The work goes to a
 * short-lived worker, so that no call waits for it; if there is no slot for
 * one, autovacuum is still there.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "commands/vacuum.h"
#include "parser/parse_node.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "lock/ipc/launch.h"
#include "lock/keeper/vacuum.h"

/* It reads the whole index, so a larger table may gather more. */
#define DEAD_ROWS_ALLOWED 20000
#define DEAD_ROWS_PER_PAGE_ALLOWED 2

PGDLLEXPORT void lockfence_vacuum_main(Datum argument);

static bool
worker_is_running(Vacuum *state)
{
	pid_t pid;

	if (state->worker != NULL && GetBackgroundWorkerPid(state->worker, &pid) == BGWH_STOPPED)
	{
		pfree(state->worker);
		state->worker = NULL;
	}
	return state->worker != NULL;
}

static bool
needs_vacuum(const Vacuum *state, LfRelation which)
{
	Relation table;
	int64 pages;

	if (state->dead_rows[which] < DEAD_ROWS_ALLOWED ||
		!ConditionalLockRelationOid(lf_relation_oid(which), AccessShareLock))
		return false;
	table = relation_open(lf_relation_oid(which), NoLock);
	pages = RelationGetNumberOfBlocks(table);
	relation_close(table, NoLock);
	return state->dead_rows[which] >= DEAD_ROWS_ALLOWED + pages * DEAD_ROWS_PER_PAGE_ALLOWED;
}

void
vacuum_if_needed(Vacuum *state, LfInstall install)
{
	LfRelation neediest = LF_LEASES;
	MemoryContext caller_context;
	bool needed = false;

	for (LfRelation table = 0; table < LF_RELATION_COUNT; table++)
	{
		if (needs_vacuum(state, table) &&
			(!needed || state->dead_rows[table] > state->dead_rows[neediest]))
		{
			neediest = table;
			needed = true;
		}
	}
	if (!needed || worker_is_running(state))
		return;

	caller_context = MemoryContextSwitchTo(TopMemoryContext);
	if (launch_worker(install, "lockfence vacuum", "lockfence_vacuum_main", Int32GetDatum(neediest),
					  &state->worker))
		state->dead_rows[neediest] = 0;
	MemoryContextSwitchTo(caller_context);
}

void
lockfence_vacuum_main(Datum argument)
{
	const RawStmt *statement;
	const char *sql;

	worker_connect();
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();

	/* VACUUM commits as it goes, and expects memory that outlasts that. */
	PortalContext = TopMemoryContext;
	MemoryContextSwitchTo(PortalContext);
	sql = psprintf("VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) %s.%s", LF_SCHEMA,
				   get_rel_name(lf_relation_oid(DatumGetInt32(argument))));
	statement = linitial_node(RawStmt, pg_parse_query(sql));

	pgstat_report_activity(STATE_RUNNING, sql);
	ExecVacuum(make_parsestate(NULL), castNode(VacuumStmt, statement->stmt), true);
	CommitTransactionCommand();
}
