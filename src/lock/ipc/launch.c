/*
 * launch.c
 *		Starting the keeper.
 *
 * Whoever needs a keeper and finds none calls launch_keeper until there is one.
 * The mailbox's launch_after keeps a crowd from taking every worker slot, but
 * safety does not rest on it: of two workers, one claims the mailbox and the
 * other exits.
 *
 * When no slot is free, the keeper that has been idle longest is asked for its
 * own. Its callers lose nothing, since their calls stay in its mailbox.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "lock/for_fence.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"

/* After this long, a worker that has not claimed the mailbox is taken for lost. */
#define START_PATIENCE MILLISECONDS(1000)
#define SLOT_RETRY_INTERVAL MILLISECONDS(5)
#define ASK_INTERVAL MILLISECONDS(100)

bool
launch_worker(LfInstall install, const char *type, const char *function, Datum argument,
			  BackgroundWorkerHandle **handle)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "$libdir/lockfence",
		.bgw_main_arg = argument,
	};

	snprintf(worker.bgw_name, sizeof(worker.bgw_name), "%s for database %u", type,
			 install.database);
	strlcpy(worker.bgw_type, type, sizeof(worker.bgw_type));
	strlcpy(worker.bgw_function_name, function, sizeof(worker.bgw_function_name));
	memcpy(worker.bgw_extra, &install, sizeof(install));
	return RegisterDynamicBackgroundWorker(&worker, handle);
}

LfInstall
worker_install(void)
{
	LfInstall install;

	memcpy(&install, MyBgworkerEntry->bgw_extra, sizeof(install));
	return install;
}

void
worker_belong_to_database_owner(void)
{
	HeapTuple database = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));

	if (database == NULL)
		return;
	MyProc->roleId = ((Form_pg_database) GETSTRUCT(database))->datdba;
	ReleaseSysCache(database);
}

void
worker_connect(void)
{
	/* ALTER DATABASE or ALTER ROLE could otherwise make these stop the worker. */
	static const char *const settings[][2] = {
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"exit_on_error", "off"},
		{"lock_timeout", "1s"},
		{"search_path", "pg_catalog, pg_temp"},
		{"statement_timeout", "0"},
		{"synchronous_commit", "local"},
		{"transaction_timeout", "0"},
	};

	for (size_t i = 0; i < lengthof(settings); i++)
	{
		if (GetConfigOption(settings[i][0], true, false) != NULL)
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	}

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(worker_install().database, InvalidOid,
											  BGWORKER_BYPASS_ALLOWCONN);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, 0);
	StartTransactionCommand();
	worker_belong_to_database_owner();
	CommitTransactionCommand();
	pgstat_report_appname(MyBgworkerEntry->bgw_type);
	pgstat_report_activity(STATE_IDLE, NULL);
}

static void
ask_for_slot(void)
{
	Mailbox *idlest = NULL;
	TimestampTz idle_since = NEVER;
	dshash_seq_status scan;
	Mailbox *mailbox;

	dshash_seq_init(&scan, mailbox_table(), false);
	while ((mailbox = dshash_seq_next(&scan)) != NULL)
	{
		LWLockAcquire(&mailbox->lock, LW_SHARED);
		if (mailbox->keeper != NULL && !mailbox->asked_to_yield && mailbox->last_busy < idle_since)
		{
			idlest = mailbox;
			idle_since = mailbox->last_busy;
		}
		LWLockRelease(&mailbox->lock);
	}
	dshash_seq_term(&scan);
	if (idlest == NULL)
		return;

	LWLockAcquire(&idlest->lock, LW_EXCLUSIVE);
	if (idlest->keeper != NULL)
	{
		idlest->asked_to_yield = true;
		SetLatch(&idlest->keeper->procLatch);
	}
	LWLockRelease(&idlest->lock);
}

bool
launch_keeper_now(const Mailbox *mailbox)
{
	return launch_worker(mailbox->install, "lockfence keeper", "lockfence_keeper_main", (Datum) 0,
						 NULL);
}

void
launch_keeper(Mailbox *mailbox, TimestampTz now)
{
	bool our_turn;
	bool ask;

	mailbox_expect_service_by(mailbox, now + SHORTEST_OUTAGE);
	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	our_turn = mailbox->keeper == NULL && now >= mailbox->launch_after;
	if (our_turn)
	{
		mailbox->launch_after = now + START_PATIENCE;
		mailbox->lacks_slot = false;
	}
	LWLockRelease(&mailbox->lock);
	if (!our_turn || launch_keeper_now(mailbox))
		return;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox->launch_after = now + SLOT_RETRY_INTERVAL;
	mailbox->lacks_slot = true;
	ask = now >= mailbox->ask_after;
	if (ask)
		mailbox->ask_after = now + ASK_INTERVAL;
	LWLockRelease(&mailbox->lock);
	if (ask)
		ask_for_slot();
}

void
lf_ensure_keeper(void)
{
	Mailbox *mailbox = mailbox_of(lf_current_install());

	if (((volatile Mailbox *) mailbox)->keeper == NULL)
		launch_keeper(mailbox, lf_clock_now());
}

int
lf_keeper_pid(void)
{
	const PGPROC *keeper;

	if (RecoveryInProgress())
		return 0;

	/* A keeper that is stuck may hold the mailbox's lock. */
	keeper = ((volatile Mailbox *) mailbox_of(lf_current_install()))->keeper;
	pg_read_barrier();
	return keeper != NULL ? keeper->pid : 0;
}
