/*
 * outage.c
 *		Finds out when the database could not confirm a lock call, for grace.
 *
 * An outage is a gap of a second between two confirmations, whatever the cause.
 * It begins with the last batch that was confirmed, and ends with the next
 * confirmation. service_moment applies that rule, for backends too.
 *
 * One batch at a time is the probe, whose confirmation the keeper looks out for.
 * Housekeeping makes a batch four times a second, so a gap is never idleness.
 * Such a batch writes a commit only if it takes a standby to confirm one, and
 * some lease has grace.
 *
 * A mistake here moves a lease's end within its grace, and breaks no guarantee.
 */
#include "postgres.h"

#include "lock/keeper/outage.h"

#define PROBE_POLL_INTERVAL MILLISECONDS(50)

static void
write_service(Mailbox *mailbox, Service service)
{
	SpinLockAcquire(&mailbox->service_mutex);
	mailbox->service = service;
	SpinLockRelease(&mailbox->service_mutex);
}

Moment
outage_moment(const Batch *batch, TimestampTz now)
{
	Mailbox *mailbox = batch->keeper->mailbox;

	/* The server may have been back for long, with no call to start a keeper. */
	if (mailbox->service.well_at == DT_NOBEGIN)
	{
		TimestampTz back_at = quorum_present_since(batch->quorum);

		mailbox_note_out_until(mailbox, Min(back_at, now));
	}
	return service_moment(mailbox_service(mailbox), now);
}

static bool
probe_needs_commit(const Batch *batch)
{
	return quorum_needs_standby(batch->quorum) && batch->keeper->sweep.table_has_grace;
}

bool
outage_needs_flush(const Batch *batch)
{
	return batch->wants_probe && !batch->keeper->probe.is_awaited && probe_needs_commit(batch);
}

void
outage_note_commit(const Batch *batch)
{
	Keeper *keeper = batch->keeper;

	if (!keeper->probe.is_awaited && (batch->must_flush || !probe_needs_commit(batch)))
		keeper->probe =
			(Probe){.is_awaited = true, .position = keeper->last_flush, .made_at = batch->at.now};
}

bool
outage_probe_is_confirmed(const Keeper *keeper)
{
	return keeper->probe.is_awaited && quorum_reached(keeper->batch.quorum, keeper->probe.position);
}

TimestampTz
outage_review(Keeper *keeper, bool is_confirmed, TimestampTz now)
{
	/* A probe that is older than an outage says nothing of the present, so a newer must end it. */
	bool is_recent = now - keeper->probe.made_at < SHORTEST_OUTAGE;
	Outage outage;

	if (!is_confirmed)
		return keeper->probe.is_awaited ? now + PROBE_POLL_INTERVAL : NEVER;

	outage = outage_moment(&keeper->batch, now).outage;
	outage.ended = Min(outage.ended, now);
	write_service(keeper->mailbox, (Service){.well_at = keeper->probe.made_at,
											 .out_at = is_recent ? now + SHORTEST_OUTAGE : now,
											 .last_outage = outage});
	keeper->probe.is_awaited = false;
	return NEVER;
}

void
outage_pause(Keeper *keeper, TimestampTz now)
{
	Service service = mailbox_service(keeper->mailbox);

	/* An overdue probe may be the start of an outage, which the next keeper must go on counting. */
	if (now >= service.out_at ||
		(keeper->probe.is_awaited && now >= keeper->probe.made_at + PROBE_POLL_INTERVAL))
		return;
	service.out_at = NEVER;
	write_service(keeper->mailbox, service);
}
