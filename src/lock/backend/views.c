/*
 * views.c
 *		What the views of locks and waiters need to know beyond the table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/settings.h"
#include "lock/ipc/claim.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"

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

/* Takes a row's epoch, expires_at, last_ttl_us and, unless it is released or unclaimed, grace_us.
 */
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
	lease.released = lease.unclaimed = false;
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

/*
 * A keeper records an end within a second or so, but none runs until the first call
 * after a start. Meanwhile the history shows the leases that ran out by this time,
 * grace and all: the caller's snapshot cannot have missed a renewal of one of those.
 * A standby cannot tell an end from a renewal that it has yet to get.
 */
PG_FUNCTION_INFO_V1(lockfence_unattended_until);
Datum
lockfence_unattended_until(PG_FUNCTION_ARGS)
{
	Mailbox *mailbox;
	TimestampTz until;

	if (RecoveryInProgress() || lf_history_rows() == 0)
		PG_RETURN_NULL();
	mailbox = mailbox_of(lf_current_install());
	until = lf_clock_now();
	until -= GetCurrentTimestamp() - GetCurrentTransactionStartTimestamp();
	if (lf_keeper_pid() != 0)
	{
		TimestampTz began_at = (TimestampTz) pg_atomic_read_u64(&mailbox->began_at);

		until = Min(until, began_at);
	}
	PG_RETURN_TIMESTAMPTZ(until);
}

/* A process whose call is in the queues. The roster has the rows of an enqueue. */
typedef struct Process
{
	int pid;
	uint64 visit;
} Process;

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
copy_waiters(Mailbox *mailbox, Process *seen)
{
	List *waiters = NIL;
	size_t bytes = 0;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	foreach_call(call, mailbox, STAGE_OPEN)
	{
		Waiter *waiter;

		if (call->arguments.operation != OP_ACQUIRE || !call_is_queued(call) ||
			seen[call->process].pid != 0)
			continue;
		seen[call->process] = (Process){.pid = call->caller->pid, .visit = call->visit};
		if (call->visit != 0)
			continue;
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

/* One row for each name of a waiter. */
typedef struct Rows
{
	const char *holder;
	int pid; /* 0 between calls */
	TimestampTz since;
	uint64 place;
	uint64 arrival; /* of its blocking call, or 0 */
} Rows;

static void
put_row(const ReturnSetInfo *result, const Rows *rows, const char *name)
{
	Datum values[] = {
		CStringGetTextDatum(name),			CStringGetTextDatum(rows->holder),
		Int32GetDatum(rows->pid),			TimestampTzGetDatum(rows->since),
		Int64GetDatum((int64) rows->place), Int64GetDatum((int64) rows->arrival),
	};
	bool nulls[lengthof(values)] = {[2] = rows->pid == 0};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	pfree(DatumGetPointer(values[0]));
	pfree(DatumGetPointer(values[1]));
}

static void
put_blocking_calls(const ReturnSetInfo *result, Mailbox *mailbox, Process *seen)
{
	List *waiters;
	const ListCell *cell;

	while ((waiters = copy_waiters(mailbox, seen)) != NIL)
	{
		foreach(cell, waiters)
		{
			const Waiter *waiter = lfirst(cell);
			const Call *call = waiter->call;
			Rows rows = {call->arguments.terms.holder, waiter->pid, call->posted_at, call->place,
						 call->arrival};

			foreach_item(item, call)
				put_row(result, &rows, item_name(item));
			pfree(waiter->call);
		}
		CHECK_FOR_INTERRUPTS();
	}
}

/* With no keeper at work, the roster may still have places that have lapsed. */
static List *
copy_roster(Mailbox *mailbox, int part)
{
	TimestampTz now = lf_clock_now();
	List *claims = NIL;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	foreach_on_roster(claim, mailbox, part)
	{
		if (claim->count > 0 && now < claim->lapses_at)
			claims = lappend(claims, memcpy(palloc(claim->size), claim, claim->size));
	}
	LWLockRelease(&mailbox->lock);
	return claims;
}

static void
put_claim(const ReturnSetInfo *result, const Claim *claim, const Process *seen)
{
	const Process *visitor = &seen[claim->process];
	Rows rows = {claim_holder(claim), visitor->visit == claim->visit ? visitor->pid : 0,
				 claim->since, claim->place, 0};
	const char *name = claim_first_name(claim);

	for (int i = 0; i < claim->count; i++, name += strlen(name) + 1)
		put_row(result, &rows, name);
}

PG_FUNCTION_INFO_V1(lockfence_read_waiters);
Datum
lockfence_read_waiters(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Process *seen = palloc0(MaxBackends * sizeof(Process));
	Mailbox *mailbox;

	InitMaterializedSRF(fcinfo, 0);
	if (RecoveryInProgress())
		PG_RETURN_VOID();
	mailbox = mailbox_of(lf_current_install());
	put_blocking_calls(result, mailbox, seen);
	for (int part = 0; part < ROSTER_PARTS; part++)
	{
		List *claims = copy_roster(mailbox, part);
		const ListCell *cell;

		foreach(cell, claims)
			put_claim(result, lfirst(cell), seen);
		list_free_deep(claims);
		CHECK_FOR_INTERRUPTS();
	}
	PG_RETURN_VOID();
}
