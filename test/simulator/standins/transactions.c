/*
 * transactions.c
 *		Stands in for transactions, whose steps come in PostgreSQL's order.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/standins/standins.h"

#define MAX_CALLBACKS 4

typedef struct Transaction
{
	bool is_open;
	bool has_id;
	bool has_written;
	Change *first_change;
	Change *last_change;
} Transaction;

PER_PROCESS int synchronous_commit = SYNCHRONOUS_COMMIT_ON;
PER_PROCESS XLogRecPtr XactLastCommitEnd;

static PER_PROCESS Transaction transaction;
static PER_PROCESS XactCallback event_callbacks[MAX_CALLBACKS];
static PER_PROCESS ResourceReleaseCallback release_callbacks[MAX_CALLBACKS];
static PER_PROCESS int event_callback_count;
static PER_PROCESS int release_callback_count;

void
RegisterXactCallback(XactCallback callback, void *arg)
{
	Assert(event_callback_count < MAX_CALLBACKS);
	event_callbacks[event_callback_count++] = callback;
}

void
RegisterResourceReleaseCallback(ResourceReleaseCallback callback, void *arg)
{
	Assert(release_callback_count < MAX_CALLBACKS);
	release_callbacks[release_callback_count++] = callback;
}

static void
announce(XactEvent event)
{
	for (int i = event_callback_count - 1; i >= 0; i--)
		event_callbacks[i](event, NULL);
}

void
StartTransactionCommand(void)
{
	Assert(!transaction.is_open);
	transaction.is_open = true;
	MemoryContextSwitchTo(TopTransactionContext);
}

TransactionId
GetTopTransactionId(void)
{
	Assert(transaction.is_open);
	transaction.has_id = true;
	return FirstNormalTransactionId;
}

TransactionId
GetTopTransactionIdIfAny(void)
{
	return transaction.has_id ? FirstNormalTransactionId : InvalidTransactionId;
}

void
transaction_write(void)
{
	(void) GetTopTransactionId();
	transaction.has_written = true;
}

Change *
transaction_add_change(ChangeKind kind, int64 number)
{
	Change *change = arena_new(Change);

	transaction_write();
	*change = (Change){.kind = kind, .author = me->session, .number = number};
	*(transaction.last_change ? &transaction.last_change->next : &transaction.first_change) =
		change;
	transaction.last_change = change;
	return change;
}

const Change *
transaction_find_change(ChangeKind kind)
{
	const Change *latest = NULL;

	for (const Change *change = transaction.first_change; change != NULL; change = change->next)
	{
		if (change->kind == kind)
			latest = change;
	}
	return latest;
}

static void
finish(bool is_commit)
{
	tables_end_transaction();
	if (me->session != NULL)
		transaction_ends(me->session, is_commit);
	announce(is_commit ? XACT_EVENT_COMMIT : XACT_EVENT_ABORT);
	for (ResourceReleasePhase phase = RESOURCE_RELEASE_BEFORE_LOCKS;
		 phase <= RESOURCE_RELEASE_AFTER_LOCKS; phase++)
	{
		for (int i = release_callback_count - 1; i >= 0; i--)
			release_callbacks[i](phase, is_commit, true, NULL);
	}
	if (me->session != NULL)
		transaction_has_ended(me->session);
	transaction = (Transaction){0};
	MemoryContextSwitchTo(TopMemoryContext);
	MemoryContextReset(TopTransactionContext);
}

/* A commit that has an id but has written nothing waits for no flush, whatever the setting. */
static void
record_commit(void)
{
	WalRecord *record;

	step();
	record = wal_append(transaction.first_change);
	XactLastCommitEnd = record->position;
	record->long_batches_before = long_batches;
	if (transaction.has_written && synchronous_commit > SYNCHRONOUS_COMMIT_OFF)
		XLogFlush(record->position);
	if (transaction.has_written && synchronous_commit > SYNCHRONOUS_COMMIT_LOCAL_FLUSH)
		wal_await_standbys(record->position);
	step();
	database_apply(record);
}

void
CommitTransactionCommand(void)
{
	Assert(transaction.is_open);
	announce(XACT_EVENT_PRE_COMMIT);
	HOLD_INTERRUPTS();
	if (transaction.has_id)
		record_commit();
	if (me->kind == PROCESS_KEEPER && transaction.has_id)
	{
		me->is_serving = true;
		note_keeper_present();
		step();
	}
	if (me->kind == PROCESS_KEEPER)
		batch_has_committed();
	finish(true);
	RESUME_INTERRUPTS();
}

void
AbortOutOfAnyTransaction(void)
{
	if (!transaction.is_open)
		return;
	HOLD_INTERRUPTS();
	LWLockReleaseAll();
	finish(false);
	RESUME_INTERRUPTS();
}
