/*
 * vacuum.c
 *		Has the lock table vacuumed when autovacuum would come too late.
 *
 * Only a vacuum makes the room of swept rows usable again. Autovacuum looks in
 * once a minute, in which a busy keeper can sweep millions. The work goes to a
 * short-lived worker, so that no call waits for it; if there is no slot for
 * one, autovacuum is still there.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/vacuum.h"
#include "parser/parse_node.h"
#include "pgstat.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"

#include "lock/launch.h"
#include "lock/vacuum.h"

/* It reads the whole index, so a larger table may gather more. */
#define DEAD_ROWS_ALLOWED 20000
#define DEAD_ROWS_PER_PAGE_ALLOWED 2

PGDLLEXPORT void lockfence_vacuum_main(Datum argument);

static int64 dead_rows;
static BackgroundWorkerHandle *worker;

void
vacuum_note_dead_rows(int count)
{
	dead_rows += count;
}

void
vacuum_if_needed(const Batch *batch)
{
	MemoryContext caller_context;
	pid_t pid;

	if (dead_rows < DEAD_ROWS_ALLOWED + (int64) batch->store.blocks * DEAD_ROWS_PER_PAGE_ALLOWED)
		return;
	if (worker != NULL)
	{
		if (GetBackgroundWorkerPid(worker, &pid) != BGWH_STOPPED)
			return;
		pfree(worker);
		worker = NULL;
	}

	caller_context = MemoryContextSwitchTo(TopMemoryContext);
	if (launch_worker(batch->mailbox->install, "lockfence vacuum", "lockfence_vacuum_main",
					  &worker))
		dead_rows = 0;
	MemoryContextSwitchTo(caller_context);
}

void
lockfence_vacuum_main(Datum argument)
{
	const char *sql = "VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) lockfence.leases";
	const RawStmt *statement;

	worker_connect();

	/* VACUUM commits as it goes, and expects memory that outlasts that. */
	PortalContext = TopMemoryContext;
	statement = linitial_node(RawStmt, pg_parse_query(sql));

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	pgstat_report_activity(STATE_RUNNING, sql);
	MemoryContextSwitchTo(PortalContext);
	ExecVacuum(make_parsestate(NULL), castNode(VacuumStmt, statement->stmt), true);
	CommitTransactionCommand();
}
