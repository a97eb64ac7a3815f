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

#include "lock/ipc/launch.h"
#include "lock/keeper/vacuum.h"

/* It reads the whole index, so a larger table may gather more. */
#define DEAD_ROWS_ALLOWED 20000
#define DEAD_ROWS_PER_PAGE_ALLOWED 2

PGDLLEXPORT void lockfence_vacuum_main(Datum argument);

static int64 dead_rows;
static BackgroundWorkerHandle *worker;
static const char *worker_function; /* NULL once it has been told to stop */

void
vacuum_note_dead_rows(int count)
{
	dead_rows += count;
}

bool
vacuum_is_running(void)
{
	pid_t pid;

	if (worker != NULL && GetBackgroundWorkerPid(worker, &pid) == BGWH_STOPPED)
	{
		pfree(worker);
		worker = NULL;
	}
	return worker != NULL;
}

bool
vacuum_is_doing(const char *function)
{
	return worker_function != NULL && strcmp(worker_function, function) == 0 && vacuum_is_running();
}

bool
vacuum_launch(LfInstall install, const char *function)
{
	MemoryContext caller_context = MemoryContextSwitchTo(TopMemoryContext);
	bool launched = launch_worker(install, "lockfence vacuum", function, &worker);

	MemoryContextSwitchTo(caller_context);
	worker_function = function;
	return launched;
}

void
vacuum_stop(const char *function)
{
	if (!vacuum_is_doing(function))
		return;
	TerminateBackgroundWorker(worker);
	worker_function = NULL;
}

void
vacuum_if_needed(const Batch *batch)
{
	int64 allowed = DEAD_ROWS_ALLOWED + (int64) batch->store.blocks * DEAD_ROWS_PER_PAGE_ALLOWED;

	if (dead_rows >= allowed && !vacuum_is_running() &&
		vacuum_launch(batch->mailbox->install, "lockfence_vacuum_main"))
		dead_rows = 0;
}

void
vacuum_table(bool full)
{
	const char *sql = full ? "VACUUM (SKIP_LOCKED, FULL) lockfence.leases"
						   : "VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) lockfence.leases";
	const RawStmt *statement;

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

void
lockfence_vacuum_main(Datum argument)
{
	worker_connect();
	vacuum_table(false);
}
