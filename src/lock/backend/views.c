/*
 * views.c
 *		What the locks and waiters views need to know beyond the table.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/mailbox.h"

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

static void
put_waiter(ReturnSetInfo *result, const Envelope *envelope)
{
	Datum values[] = {
		CStringGetTextDatum(envelope->request.name),
		CStringGetTextDatum(envelope->request.claim.holder),
		Int32GetDatum(envelope->caller->pid),
		TimestampTzGetDatum(envelope->posted_at),
		Int64GetDatum((int64) envelope->place),
		Int64GetDatum((int64) envelope->arrival),
	};
	bool nulls[lengthof(values)] = {false};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(lockfence_read_waiters);
Datum
lockfence_read_waiters(PG_FUNCTION_ARGS)
{
	Mailbox *mailbox;

	InitMaterializedSRF(fcinfo, 0);
	if (RecoveryInProgress())
		PG_RETURN_VOID();

	mailbox = mailbox_of(lf_current_install());
	LWLockAcquire(&mailbox->lock, LW_SHARED);
	for (Stage stage = STAGE_POSTED; stage <= STAGE_OPEN; stage++)
	{
		foreach_envelope(envelope, mailbox, stage)
		{
			if (envelope->request.operation == OP_ACQUIRE && envelope->seen && !envelope->given_up)
				put_waiter((ReturnSetInfo *) fcinfo->resultinfo, envelope);
		}
	}
	LWLockRelease(&mailbox->lock);
	PG_RETURN_VOID();
}
