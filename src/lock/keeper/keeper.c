/*
 * keeper.c
 *		The background worker that is the only writer of a database's locks.
 *
 * Being another process puts lock calls outside their callers' transactions.
 * Being the only writer orders the tokens and the queues, and lets all requests
 * that arrive during one flush share the next.
 *
 * It may exit at any moment: the table and the mailbox hold all that matters.
 * So it does not recover from errors. It tells the callers at hand, and the
 * next call starts a new keeper.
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

#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"
#include "lock/ipc/wait_events.h"
#include "lock/keeper/collect.h"
#include "lock/keeper/confirm.h"
#include "lock/keeper/eviction.h"
#include "lock/keeper/lifecycle.h"
#include "lock/keeper/linger.h"
#include "lock/keeper/operations.h"
#include "lock/keeper/outage.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/retention.h"
#include "lock/keeper/sweep.h"
#include "lock/keeper/tokens.h"
#include "lock/keeper/vacuum.h"
#include "lock/model/policies.h"

#define HOUSEKEEPING_INTERVAL MILLISECONDS(250)
#define RETENTION_INTERVAL MILLISECONDS(5) /* while there is more to remove */
#define BUSY_TABLE_RETRY_INTERVAL MILLISECONDS(5)
#define UPDATE_POLL_INTERVAL MILLISECONDS(100)

PGDLLEXPORT void lockfence_keeper_main(Datum argument);

static Mailbox *mailbox;
static TimestampTz table_busy_until;

static bool
lock_tables(void)
{
	switch (batch_lock_tables(mailbox))
	{
		case BATCH_STARTED:
			return true;
		case BATCH_TABLE_BUSY:
			table_busy_until = lf_clock_now() + BUSY_TABLE_RETRY_INTERVAL;
			return false;
		case BATCH_OTHER_VERSION:
			table_busy_until = lf_clock_now() + UPDATE_POLL_INTERVAL;
			return false;
		case BATCH_TABLE_GONE:
			break;
	}
	fail_undecided(mailbox, "the extension has been dropped, or its creation is not yet committed",
				   true);
	proc_exit(0);
}

static void
begin(Batch *batch)
{
	static uint64 policies_version;

	batch_begin(batch, mailbox);
	tokens_review(batch);

	/* A waiter that a new policy bars must not keep its place. */
	if (policies_version != policies_current_version())
		queue_start_afresh(batch->at.now);
	policies_version = policies_current_version();
}

static void
finish(Batch *batch)
{
	serve_queues(batch);
	batch_commit(batch);
	sweep_note_writes(batch);
}

static bool
start_serving(void)
{
	Batch batch;

	if (!lock_tables())
		return false;
	begin(&batch);
	sweep_start(batch.at.now);

	/* This commit stands for all that earlier keepers may have left unconfirmed. */
	(void) GetTopTransactionId();
	batch.must_flush = batch.changes_durable_grant = true;
	batch_commit(&batch);

	/* Grants that were abandoned meanwhile must be withdrawn before they refuse anyone. */
	(void) confirm_decided(mailbox);
	return true;
}

static TimestampTz
requests_due_at(TimestampTz now)
{
	TimestampTz posted_due_at = collect_due_at(mailbox, now);

	return Min(posted_due_at, queue_wake_at());
}

static void
serve_requests(void)
{
	List *requests;
	ListCell *cell;
	Batch batch;

	if (!lock_tables())
		return;

	/* First, so that no lease starts before it was asked for. */
	requests = collect_requests(mailbox);
	begin(&batch);
	batch.serves_callers = true;
	foreach(cell, requests)
		apply_request(&batch, lfirst(cell));
	finish(&batch);
}

static void
sweep(void)
{
	Batch batch;

	if (!lock_tables())
		return;
	begin(&batch);
	sweep_step(&batch);
	finish(&batch);
}

/* Returns how soon to do it again. */
static int64
keep_house(void)
{
	bool has_more = false;
	Batch batch;

	if (lifecycle_database_is_wanted())
		proc_exit(0);

	/* Locking the tables is also how we learn of DROP EXTENSION. */
	if (lock_tables())
	{
		begin(&batch);
		worker_belong_to_database_owner();
		vacuum_if_needed(mailbox->install);
		has_more = retention_trim_history(batch.history_rows, 0);
		has_more |= retention_purge_runs(batch.at.now);
		batch_commit(&batch);
		sweep_note_writes(&batch);
	}
	pgstat_report_stat(false);
	return has_more ? RETENTION_INTERVAL : HOUSEKEEPING_INTERVAL;
}

static TimestampTz
earlier(TimestampTz a, TimestampTz b)
{
	return Min(a, b);
}

/* Does what is due. Returns when there will be more. */
static TimestampTz
work(void)
{
	static bool serving;
	static TimestampTz housekeeping_at;
	TimestampTz now = lf_clock_now();
	TimestampTz table_work_at;
	TimestampTz wake_at;

	if (now >= table_busy_until)
	{
		serving = serving || start_serving();
		if (serving && requests_due_at(now) <= now)
			serve_requests();
	}
	wake_at = confirm_decided(mailbox);

	/* A sweep may decide a waiter's request too. */
	if (serving && now >= Max(sweep_due_at(), table_busy_until))
	{
		sweep();
		wake_at = confirm_decided(mailbox);
	}
	wake_at = earlier(wake_at, outage_review());
	wake_at = earlier(wake_at, evict_if_due(mailbox->install, now));
	if (now >= housekeeping_at)
		housekeeping_at = now + keep_house();
	if (lifecycle_should_yield(mailbox, now, queue_wake_at()))
		proc_exit(0);

	table_work_at = serving ? earlier(requests_due_at(now), sweep_due_at()) : now;
	return earlier(earlier(wake_at, housekeeping_at), Max(table_work_at, table_busy_until));
}

/* Not while the standbys' processes, which may be on this machine, have work to do. */
static bool
has_just_answered_all(uint64 earlier_batches)
{
	bool all;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	all = mailbox->batches != earlier_batches && mailbox_first(mailbox, STAGE_DECIDED) == NULL;
	LWLockRelease(&mailbox->lock);
	return all;
}

static void
run(void)
{
	for (;;)
	{
		uint64 batches = mailbox->batches;
		TimestampTz wake_at;
		TimestampTz now;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		wake_at = work();
		now = lf_clock_now();
		if (wake_at > now && !(has_just_answered_all(batches) && linger()))
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
							 lf_milliseconds_until(wake_at, now),
							 lf_wait_event(LF_WAIT_KEEPER_MAIN));
		else if (!PostmasterIsAlive())
			proc_exit(1);
	}
}

static void
report_failure(void)
{
	const ErrorData *error;

	MemoryContextSwitchTo(TopMemoryContext);
	HOLD_INTERRUPTS();
	LWLockReleaseAll();
	error = CopyErrorData();

	/* After a cancel, the next keeper will manage the same requests. */
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		return;
	lifecycle_note_failure();
	fail_undecided(mailbox, error->message, false);
}

void
lockfence_keeper_main(Datum argument)
{
	MemoryContextSwitchTo(TopMemoryContext);
	mailbox = mailbox_of(worker_install());
	if (!lifecycle_begin(mailbox))
		return;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	worker_connect();
	MemoryContextSwitchTo(TopMemoryContext);
	lock_cache_start();
	queue_start();
	outage_start(mailbox);

	PG_TRY();
	{
		run();
	}
	PG_CATCH();
	{
		report_failure();
		PG_RE_THROW();
	}
	PG_END_TRY();
}
