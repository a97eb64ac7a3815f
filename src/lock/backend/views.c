/*
 * views.c
 *		What the views of locks and waiters need to know beyond the table.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/mailbox.h"

/* The keeper waits for the mailbox while the view of waiters copies about so much. */
#define SLICE_BYTES ((size_t) 1024 * 1024)

PG_FUNCTION_INFO_V1(lockfence_lease_clock);
Datum
lockfence_lease_clock(PG_FUNCTION_ARGS)
{
	PG_RETURN_TIMESTAMPTZ(RecoveryInProgress() ? GetCurrentTimestamp() : lf_clock_now());
}

/* A standby answers as it would if it were promoted now. */
PG_FUNCTION_INFO_V1(lockfence_lease_epoch);
Datum
lockfence_lease_epoch(PG_FUNCTION_ARGS)
{
	PG_RETURN_TIMESTAMPTZ(RecoveryInProgress() ? GetCurrentTimestamp()
											   : mailbox_of(lf_current_install())->epoch);
}

/* Takes a row's epoch, expires_at, last_ttl_us and, unless it is released, grace_us. */
PG_FUNCTION_INFO_V1(lockfence_lease_end);
Datum
lockfence_lease_end(PG_FUNCTION_ARGS)
{
	TimestampTz row_epoch = PG_GETARG_TIMESTAMPTZ(0);
	Moment at = {.outage = NO_OUTAGE};
	TimestampTz epoch;
	Lease lease;

	lease.expires_at = PG_GETARG_TIMESTAMPTZ(1);
	lease.last_ttl = PG_GETARG_INT64(2);
	lease.terms.grace = PG_GETARG_INT64(3);
	lease.released = false;
	if (RecoveryInProgress())
		epoch = at.now = GetCurrentTimestamp();
	else
	{
		Mailbox *mailbox = mailbox_of(lf_current_install());

		epoch = mailbox->epoch;
		if (lease.terms.grace > 0)
			at = mailbox_moment(mailbox);
	}
	lease.predates_start = row_epoch != epoch;
	if (lease.predates_start)
		lease.expires_at = lease_end_after_restart(lease.expires_at, lease.last_ttl, epoch);
	PG_RETURN_TIMESTAMPTZ(lease_end(&lease, at));
}

typedef struct Waiter
{
	int pid;
	Call *call; /* a copy */
} Waiter;

/*
 * Copies the next slice of calls, and adds their processes to those seen. The rows
 * may be many, and go to disk, so they are not made under the mailbox's lock.
 */
static List *
copy_waiters(Mailbox *mailbox, Bitmapset **seen)
{
	List *waiters = NIL;
	size_t bytes = 0;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	foreach_call(call, mailbox, STAGE_OPEN)
	{
		Waiter *waiter;
		int process;

		if (call->arguments.operation != OP_ACQUIRE || !call_is_queued(call))
			continue;
		process = (int) (call->caller - ProcGlobal->allProcs);
		if (bms_is_member(process, *seen))
			continue;
		*seen = bms_add_member(*seen, process);
		waiter = palloc(sizeof(Waiter));
		waiter->pid = call->caller->pid;
		waiter->call = memcpy(palloc(call->size), call, call->size);
		waiters = lappend(waiters, waiter);
		bytes += call->size;
		if (bytes >= SLICE_BYTES)
			break;
	}
	LWLockRelease(&mailbox->lock);
	return waiters;
}

static void
put_waiter(ReturnSetInfo *result, const Waiter *waiter)
{
	const Call *call = waiter->call;
	Datum values[] = {
		(Datum) 0, /* the name */
		CStringGetTextDatum(call->arguments.terms.holder),
		Int32GetDatum(waiter->pid),
		TimestampTzGetDatum(call->posted_at),
		Int64GetDatum((int64) call->place),
		Int64GetDatum((int64) call->arrival),
	};
	bool nulls[lengthof(values)] = {false};

	foreach_item(item, call)
	{
		values[0] = CStringGetTextDatum(item_name(item));
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
		pfree(DatumGetPointer(values[0]));
	}
}

PG_FUNCTION_INFO_V1(lockfence_read_waiters);
Datum
lockfence_read_waiters(PG_FUNCTION_ARGS)
{
	Bitmapset *seen = NULL;
	const List *waiters;
	const ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	if (RecoveryInProgress())
		PG_RETURN_VOID();
	while ((waiters = copy_waiters(mailbox_of(lf_current_install()), &seen)) != NIL)
	{
		foreach(cell, waiters)
		{
			const Waiter *waiter = lfirst(cell);

			put_waiter((ReturnSetInfo *) fcinfo->resultinfo, waiter);
			pfree(waiter->call);
		}
		CHECK_FOR_INTERRUPTS();
	}
	PG_RETURN_VOID();
}
