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

#include "common/settings.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"
#include "lock/ipc/wait_events.h"
#include "lock/keeper/confirm.h"
#include "lock/keeper/eviction.h"
#include "lock/keeper/lifecycle.h"
#include "lock/keeper/linger.h"
#include "lock/keeper/operations.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/shrink.h"
#include "lock/keeper/sweep.h"
#include "lock/keeper/tokens.h"
#include "lock/keeper/vacuum.h"

#define MAX_BATCH_SIZE 1024
#define HOUSEKEEPING_INTERVAL MILLISECONDS(250)
#define BUSY_TABLE_RETRY_INTERVAL MILLISECONDS(5)

PGDLLEXPORT void lockfence_keeper_main(Datum argument);

static Mailbox *mailbox;
static TimestampTz table_busy_until;

static bool
begin(Batch *batch)
{
	switch (batch_begin(batch, mailbox))
	{
		case BATCH_STARTED:
			return true;
		case BATCH_TABLE_BUSY:
			table_busy_until = lf_clock_now() + BUSY_TABLE_RETRY_INTERVAL;
			return false;
		case BATCH_TABLE_GONE:
			break;
	}
	fail_undecided(mailbox, "the extension has been dropped, or its creation is not yet committed",
				   true);
	proc_exit(0);
}

static bool
start_serving(void)
{
	Batch batch;

	if (!begin(&batch))
		return false;
	tokens_start();
	sweep_start(batch.now);

	/* This commit stands for all that earlier keepers may have left unconfirmed. */
	(void) GetTopTransactionId();
	batch.must_flush = batch.changes_durable_grant = true;
	batch_commit(&batch);

	/* Grants that were abandoned meanwhile must be withdrawn before they refuse anyone. */
	(void) confirm_decided(mailbox);
	return true;
}

static List *
collect_posted(void)
{
	List *envelopes = NIL;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox->batches++;
	foreach_envelope(envelope, mailbox, STAGE_POSTED)
	{
		envelopes = lappend(envelopes, envelope);
		mailbox_move(mailbox, envelope, STAGE_OPEN);
		if (list_length(envelopes) == MAX_BATCH_SIZE)
			break;
	}
	LWLockRelease(&mailbox->lock);
	return envelopes;
}

static TimestampTz
next_alarm(void)
{
	const Lock *lock = lock_next_alarm();

	return lock != NULL ? lock->alarm_at : NEVER;
}

/* Callers do not wake us during a gathering, so its end is due even if none has posted yet. */
static TimestampTz
requests_due_at(TimestampTz now)
{
	TimestampTz due_at = NEVER;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	if (now < mailbox->gathering.ends_at)
		due_at = mailbox->gathering.ends_at;
	else if (mailbox_first(mailbox, STAGE_POSTED) != NULL)
		due_at = now;
	LWLockRelease(&mailbox->lock);
	return Min(due_at, next_alarm());
}

static void
serve_requests(void)
{
	List *envelopes;
	ListCell *cell;
	Batch batch;

	if (!begin(&batch))
		return;
	envelopes = collect_posted();

	/* Only now, so that no lease starts before it was asked for. */
	batch.now = lf_clock_now();
	batch.serves_callers = true;

	foreach(cell, envelopes)
		apply_request(&batch, lfirst(cell));
	while (next_alarm() <= batch.now)
		(void) batch_lock(&batch, lock_next_alarm()->name);
	foreach(cell, batch.locks)
		queue_serve(&batch, lfirst(cell));

	batch_commit(&batch);
	sweep_note_writes(&batch);
}

static void
sweep(void)
{
	Batch batch;

	if (!begin(&batch))
		return;
	sweep_step(&batch);
	batch_commit(&batch);
}

static void
keep_house(void)
{
	Batch batch;

	if (tenure_database_is_wanted())
		proc_exit(0);

	/* Beginning a batch is also how we learn of DROP EXTENSION. */
	if (begin(&batch))
	{
		vacuum_if_needed(&batch);
		shrink_if_needed(&batch);
		batch_commit(&batch);
	}
	pgstat_report_stat(false);
}

/* Does what is due. Returns when there will be more. */
static TimestampTz
work(void)
{
	static bool serving;
	static TimestampTz housekeeping_at;
	TimestampTz now = lf_clock_now();
	TimestampTz table_work_at;
	TimestampTz eviction_at;
	TimestampTz wake_at;

	if (now >= table_busy_until)
	{
		serving = serving || start_serving();
		if (serving && requests_due_at(now) <= now)
			serve_requests();
	}
	wake_at = confirm_decided(mailbox);

	if (serving && now >= Max(sweep_due_at(), table_busy_until))
		sweep();
	eviction_at = evict_if_due(mailbox->install, now);
	if (now >= housekeeping_at)
	{
		keep_house();
		housekeeping_at = now + HOUSEKEEPING_INTERVAL;
	}
	if (tenure_should_yield(mailbox, now, next_alarm()))
		proc_exit(0);

	wake_at = Min(wake_at, shrink_supervise(mailbox, now, next_alarm()));
	table_work_at = serving ? Min(requests_due_at(now), sweep_due_at()) : now;
	wake_at = Min(wake_at, Max(table_work_at, table_busy_until));
	return Min(wake_at, Min(housekeeping_at, eviction_at));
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
	tenure_note_failure();
	fail_undecided(mailbox, error->message, false);
}

void
lockfence_keeper_main(Datum argument)
{
	MemoryContextSwitchTo(TopMemoryContext);
	mailbox = mailbox_of(worker_install());
	if (!tenure_begin(mailbox))
		return;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	worker_connect();
	MemoryContextSwitchTo(TopMemoryContext);
	lock_cache_start();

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
