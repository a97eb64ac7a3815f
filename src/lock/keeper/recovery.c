/*
 * recovery.c
 *		Sets the keeper's memory up, and does so again after an error that it can survive.
 *
 * Nothing in that memory is ever rolled back. After an error the keeper drops it,
 * and starts over from the table and the mailbox as a new keeper would. So that
 * the error does not come again, it first gives up what the batch was working on:
 * one call or place, or for a second the history or the sweep. It keeps its block of
 * tokens, or a run of errors would take the counter further than a restored snapshot
 * rises.
 *
 * On a full disk it tries once more before it fails a call. For a second it then
 * makes no new row, deletes the rows of grants that end, and renews one at a time.
 *
 * Any other error fails the calls at hand, and ends the keeper.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "lock/ipc/clock.h"
#include "lock/keeper/batch.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/confirm.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/recovery.h"

#define PAUSE USECS_PER_SEC

void
start_afresh(Keeper *keeper)
{
	*keeper = (Keeper){.mailbox = keeper->mailbox,
					   .context = keeper->context,
					   .guards = keeper->guards,
					   .tokens = {.last = keeper->tokens.last, .reserved = keeper->tokens.reserved},
					   .sweep = keeper->sweep,
					   .tables = keeper->tables,
					   .vacuum = keeper->vacuum,
					   .began_at = keeper->began_at,
					   .no_room_until = keeper->no_room_until,
					   .no_history_until = keeper->no_history_until};
	MemoryContextReset(keeper->context);
	MemoryContextSwitchTo(keeper->context);
	keeper->batch_context =
		AllocSetContextCreate(keeper->context, "lockfence batch", ALLOCSET_DEFAULT_SIZES);
	keeper->to_wake = palloc(sizeof(int) * MaxBackends);
	keeper->is_to_wake = palloc0(sizeof(bool) * MaxBackends);
	keeper->visits = palloc0(sizeof(Visit) * MaxBackends);
	lock_cache_start(&keeper->cache);
	queue_start(keeper);
	claims_adopt(keeper);
}

static void
fail_call(Mailbox *mailbox, Call *call, const ErrorData *error)
{
	Claim *claim = claim_at(call->committed_claim);

	/* If the error was in withdrawing a grant, its lease must end it. */
	if (claim != NULL && claim->token != 0)
		claim->reported = true;

	/* A holder that cannot renew is owed its grace, although other calls are confirmed. */
	if (call->arguments.operation == OP_RENEW)
		mailbox_expect_service_by(mailbox, lf_clock_now());

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	call_note_keeper_error(call, error->message);
	if (!call_has_failed(call))
		call->failure =
			error->sqlerrcode == ERRCODE_DISK_FULL ? OUTCOME_NO_ROOM : OUTCOME_KEEPER_FAILED;
	LWLockRelease(&mailbox->lock);
}

static void
give_up_work(Keeper *keeper, const ErrorData *error)
{
	Culprit culprit = keeper->batch.working_for;

	if (culprit.call != NULL)
		fail_call(keeper->mailbox, culprit.call, error);
	else if (culprit.claim != NULL)
		culprit.claim->has_caused_error = true;
	else
		keeper->sweep.due_at = keeper->batch.at.now + PAUSE;
}

static void
survive(Keeper *keeper, const ErrorData *error)
{
	const Batch *batch = &keeper->batch;
	bool is_history = batch->risk == RISK_HISTORY;
	bool lacks_room = !is_history && error->sqlerrcode == ERRCODE_DISK_FULL;
	bool gets_another_try = is_history || (lacks_room && !batch->lacks_room);
	TimestampTz pause_ends_at;

	EmitErrorReport();
	AbortOutOfAnyTransaction();
	FlushErrorState();
	if (!gets_another_try)
		give_up_work(keeper, error);
	batch_discard(keeper);

	/* The sweep may have passed rows that are now back. */
	keeper->sweep.survey.earliest_end = batch->at.now;
	keeper->sweep.survey.has_grace = keeper->sweep.table_has_grace = true;

	start_afresh(keeper);
	pause_ends_at = lf_clock_now() + PAUSE;
	if (lacks_room)
		keeper->no_room_until = pause_ends_at;
	if (lacks_room || is_history)
		keeper->no_history_until = pause_ends_at;
}

bool
recover_from_error(Keeper *keeper)
{
	ErrorData *error;

	MemoryContextSwitchTo(TopMemoryContext);
	HOLD_INTERRUPTS();
	LWLockReleaseAll();
	error = CopyErrorData();

	/* After a cancel, the next keeper will manage the same calls. */
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		return false;
	if (keeper->batch.risk == RISK_NONE)
	{
		keeper->has_failed = true;
		fail_undecided(keeper, error->message, false, lf_clock_now());
		return false;
	}
	survive(keeper, error);
	FreeErrorData(error);
	RESUME_INTERRUPTS();
	return true;
}
