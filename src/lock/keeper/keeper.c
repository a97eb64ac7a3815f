/*
 * keeper.c
 *		The background worker that is the only writer of a database's locks.
 *
 * Being another process puts lock calls outside their callers' transactions.
 * Being the only writer orders the tokens and the queues, and lets all calls
 * that arrive during one flush share the next.
 *
 * It may exit at any moment: the table and the mailbox hold all that matters.
 * The next call then starts a new keeper.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"
#include "lock/ipc/wait_events.h"
#include "lock/keeper/batch.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/collect.h"
#include "lock/keeper/confirm.h"
#include "lock/keeper/eviction.h"
#include "lock/keeper/lifecycle.h"
#include "lock/keeper/operations.h"
#include "lock/keeper/outage.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/recovery.h"
#include "lock/keeper/sleepers.h"
#include "lock/keeper/sweep.h"
#include "lock/keeper/tokens.h"

#define HOUSEKEEPING_INTERVAL MILLISECONDS(250)
#define ROSTERS_INTERVAL (10 * USECS_PER_SEC)
#define RETENTION_INTERVAL MILLISECONDS(5) /* while there is more to remove */

PGDLLEXPORT void lockfence_keeper_main(Datum argument);

typedef enum Job
{
	JOB_SERVE,
	JOB_SWEEP,
	JOB_KEEP_HOUSE
} Job;

/* Leaves a transaction open if it succeeds. */
static bool
lock_tables(Keeper *keeper)
{
	TablesState state;

	MemoryContextReset(keeper->batch_context);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	state = tables_lock(&keeper->tables, keeper->mailbox->install, lf_clock_now());
	if (state == TABLES_LOCKED)
	{
		/* The batch's lists are still needed after its commit. */
		MemoryContextSwitchTo(keeper->batch_context);
		return true;
	}
	CommitTransactionCommand();
	if (state == TABLES_BUSY)
		return false;

	claims_note_taken(keeper);
	fail_undecided(keeper, "the extension has been dropped, or its creation is not yet committed",
				   true, lf_clock_now());
	proc_exit(0);
}

static void
keep_house(Batch *batch)
{
	Keeper *keeper = batch->keeper;
	TimestampTz now = batch->at.now;
	bool has_more;

	worker_belong_to_database_owner();
	vacuum_if_needed(&keeper->vacuum, keeper->mailbox->install);
	batch->wants_probe = true;
	if (now < keeper->no_history_until)
		return;

	batch->risk = RISK_HISTORY;
	has_more =
		retention_trim_history(&keeper->retention, &keeper->vacuum, batch->history_rows, 0, now);
	has_more |= retention_trim_attempts(&keeper->retention, &keeper->vacuum, 0, now);
	has_more |= retention_purge_runs(&keeper->retention, &keeper->vacuum, now);
	batch->risk = RISK_NONE;
	if (has_more)
		keeper->housekeeping_at = now + RETENTION_INTERVAL;
}

static void
run_batch(Keeper *keeper, Job job)
{
	const List *calls = NIL;
	const ListCell *cell;
	Batch *batch;

	if (!lock_tables(keeper))
		return;

	/* The clock is read after this, so that no lease starts before it was asked for. */
	keeper->slice_left = 0;
	if (job == JOB_SERVE)
		calls = collect_calls(keeper, lf_clock_now());
	claims_note_taken(keeper);
	batch = batch_begin(keeper, lf_clock_now(), GetCurrentTimestamp());
	batch->serves_callers = job == JOB_SERVE;
	claims_allow_for_stall(batch);
	tokens_review(batch);

	foreach(cell, calls)
		apply_call(batch, lfirst(cell));
	if (job == JOB_SWEEP)
		sweep_step(batch);
	else if (job == JOB_KEEP_HOUSE)
		keep_house(batch);
	serve_queues(batch);
	sleepers_review(batch);
	batch_commit(batch);
	sweep_note_writes(batch);
}

static TimestampTz
earlier(TimestampTz a, TimestampTz b)
{
	return Min(a, b);
}

/* Returns when to look at the standbys again. */
static TimestampTz
confirm(Keeper *keeper)
{
	/* The clock is read second, so that no outage ends before its confirmation. */
	bool is_confirmed = outage_probe_is_confirmed(keeper);
	TimestampTz now = lf_clock_now();
	TimestampTz again_at = outage_review(keeper, is_confirmed, now);

	return earlier(again_at, confirm_decided(keeper, now));
}

static TimestampTz
calls_due_at(Keeper *keeper, TimestampTz now)
{
	if (!keeper_has_served(keeper))
		return now;
	return earlier(collect_due_at(keeper->mailbox, now), queue_wake_at(keeper));
}

/* Does what is due. Returns when there will be more. */
static TimestampTz
work(Keeper *keeper)
{
	TimestampTz now = lf_clock_now();
	TimestampTz batch_at;
	TimestampTz wake_at;

	if (now >= keeper->tables.busy_until && now >= calls_due_at(keeper, now))
		run_batch(keeper, JOB_SERVE);
	wake_at = confirm(keeper);

	/* Any batch serves the queues, and so may decide calls. */
	if (keeper_has_served(keeper) && now >= Max(keeper->sweep.due_at, keeper->tables.busy_until))
	{
		run_batch(keeper, JOB_SWEEP);
		wake_at = confirm(keeper);
	}
	if (now >= keeper->housekeeping_at)
	{
		if (lifecycle_database_is_wanted())
		{
			outage_pause(keeper, now);
			proc_exit(0);
		}
		keeper->housekeeping_at = now + HOUSEKEEPING_INTERVAL;
		if (keeper_has_served(keeper))
			run_batch(keeper, JOB_KEEP_HOUSE);
		wake_at = confirm(keeper);
		pgstat_report_stat(false);
	}
	if (now >= keeper->rosters_due_at)
	{
		keeper->rosters_due_at = now + ROSTERS_INTERVAL;
		lifecycle_clear_abandoned_rosters(now);
	}
	wake_at = earlier(wake_at, evict_if_due(keeper, now));
	if (lifecycle_should_yield(keeper, now))
		proc_exit(0);

	batch_at = earlier(calls_due_at(keeper, now), keeper->sweep.due_at);
	wake_at = earlier(wake_at, Max(batch_at, keeper->tables.busy_until));
	return earlier(wake_at, keeper->housekeeping_at);
}

/* While a call awaits a standby, lingering could take the processor from that standby. */
static bool
has_just_answered_all(Mailbox *mailbox, uint64 earlier_batches)
{
	bool all;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	all = mailbox->batches != earlier_batches && mailbox_first(mailbox, STAGE_DECIDED) == NULL;
	LWLockRelease(&mailbox->lock);
	return all;
}

static void
run(Keeper *keeper)
{
	for (;;)
	{
		uint64 batches = keeper->mailbox->batches;
		TimestampTz wake_at;
		TimestampTz now;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		wake_at = work(keeper);
		now = lf_clock_now();
		if (wake_at > now &&
			!(has_just_answered_all(keeper->mailbox, batches) && linger(&keeper->linger)))
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
							 lf_milliseconds_until(wake_at, now),
							 lf_wait_event(LF_WAIT_KEEPER_MAIN));
		else if (!PostmasterIsAlive())
			proc_exit(1);
	}
}

void
lockfence_keeper_main(Datum argument)
{
	Keeper *keeper;

	MemoryContextSwitchTo(TopMemoryContext);
	keeper = palloc(sizeof(Keeper));
	*keeper = (Keeper){.mailbox = mailbox_of(worker_install()),
					   .guards.install = worker_install(),
					   .sweep.due_at = NEVER,
					   .began_at = lf_clock_now()};
	if (!lifecycle_begin(keeper))
		return;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	worker_connect();
	keeper->context =
		AllocSetContextCreate(TopMemoryContext, "lockfence keeper", ALLOCSET_DEFAULT_SIZES);
	start_afresh(keeper);

	for (;;)
	{
		PG_TRY();
		{
			run(keeper);
		}
		PG_CATCH();
		{
			if (!recover_from_error(keeper))
				PG_RE_THROW();
		}
		PG_END_TRY();
	}
}
