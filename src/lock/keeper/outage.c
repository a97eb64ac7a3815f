/*
 * outage.c
 *		Finds out when the database could not confirm a lock call, for grace.
 *
 * The database is known to have been well when it made a commit that was then
 * confirmed. An outage is taken to have begun at the last such time, if
 *
 *	- a second passes in which no commit that waits for the quorum is confirmed,
 *	- the server, its quorum or its catalog turns out to have come back since then, or
 *	- a second passes without a batch, while a keeper runs or one is needed.
 *
 * An idle keeper writes nothing, and so knows nothing. Before it ends a lease
 * with grace that ran out after the database was last known to be well, it
 * writes an empty WAL record and waits for the quorum to have that.
 *
 * A mistake here moves a lease's end within its grace, and breaks no guarantee.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/wait_events.h"
#include "lock/keeper/outage.h"

#define SHORTEST_OUTAGE USECS_PER_SEC
#define RECOVERY_POLL_INTERVAL MILLISECONDS(50)
#define PROBE_POLL_INTERVAL MILLISECONDS(1)

typedef struct Flush
{
	XLogRecPtr position; /* invalid for none */
	TimestampTz made_at;
} Flush;

static Mailbox *mailbox;
static Outage outage;
static Quorum quorum;
static TimestampTz last_batch_at;

/* The oldest and the newest that are not known to be confirmed. */
static Flush awaited;
static Flush latest;

static bool
is_out(void)
{
	return outage.ended == NEVER;
}

static void
publish(Outage known)
{
	outage = known;
	SpinLockAcquire(&mailbox->outage_mutex);
	mailbox->outage = known;
	SpinLockRelease(&mailbox->outage_mutex);
}

static void
note_outage(TimestampTz began, TimestampTz ended)
{
	if (!is_out())
		publish(outage_followed_by(outage, (Outage){.began = began, .ended = ended}));
}

void
outage_start(Mailbox *keepers_mailbox)
{
	TimestampTz needed_since = (TimestampTz) pg_atomic_read_u64(&keepers_mailbox->unserved_since);
	TimestampTz now = lf_clock_now();

	mailbox = keepers_mailbox;
	outage = mailbox->outage;
	last_batch_at = Min(needed_since, now);

	/* Until the first confirmation, the mailbox has only a guess. */
	if (mailbox->well_at == DT_NOBEGIN && !is_out())
		outage = NO_OUTAGE;
}

Moment
outage_begin_batch(Quorum required)
{
	TimestampTz now = lf_clock_now();

	quorum = required;
	if (now - last_batch_at >= SHORTEST_OUTAGE)
		note_outage(last_batch_at, now);
	last_batch_at = now;
	return (Moment){.now = now, .outage = outage};
}

static void
await(Flush flush, TimestampTz since)
{
	awaited = flush;
	mailbox->awaited = flush.position;
	mailbox->awaited_since = since;
}

void
outage_note_flush(XLogRecPtr position, TimestampTz made_at)
{
	latest = (Flush){.position = position, .made_at = made_at};
	if (!XLogRecPtrIsInvalid(awaited.position))
		return;

	/* An earlier keeper's wait counts too, or a series of short-lived ones would notice nothing. */
	if (XLogRecPtrIsInvalid(mailbox->awaited) || quorum_reached(quorum, mailbox->awaited))
		await(latest, lf_clock_now());
	else
		awaited = latest;
}

static void
look_for_comeback(TimestampTz now)
{
	TimestampTz since = quorum_present_since(quorum);
	TimestampTz back_at = since + (lf_clock_now() - GetCurrentTimestamp());
	TimestampTz updated_at = (TimestampTz) pg_atomic_read_u64(&mailbox->updated_at);

	/* The system clock stamped it. Once that has been set, an old one can seem new, or lie ahead.
	 */
	if (mailbox->well_at == DT_NOBEGIN ||
		(since != mailbox->present_since && back_at > mailbox->well_at && back_at <= now))
		note_outage(mailbox->well_at, Min(Max(back_at, updated_at), now));
	mailbox->present_since = since;
}

static void
note_confirmed(TimestampTz made_at, TimestampTz now)
{
	if (is_out() || mailbox->well_at + SHORTEST_OUTAGE <= made_at)
		look_for_comeback(now);
	if (is_out())
		publish((Outage){.began = outage.began, .ended = now});
	mailbox->well_at = made_at;
}

TimestampTz
outage_review(void)
{
	TimestampTz now = lf_clock_now();

	while (!XLogRecPtrIsInvalid(awaited.position) && quorum_reached(quorum, awaited.position))
	{
		note_confirmed(awaited.made_at, now);
		await(latest.made_at > awaited.made_at ? latest : (Flush){0}, now);
	}
	if (XLogRecPtrIsInvalid(awaited.position))
		return NEVER;
	if (now >= mailbox->awaited_since + SHORTEST_OUTAGE)
		note_outage(mailbox->well_at, NEVER);
	return is_out() ? now + RECOVERY_POLL_INTERVAL : mailbox->awaited_since + SHORTEST_OUTAGE;
}

static XLogRecPtr
write_probe(void)
{
	char nothing = 0;
	XLogRecPtr position;

	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	position = XLogInsert(RM_XLOG_ID, XLOG_NOOP);
	XLogFlush(position);
	return position;
}

/* Returns once the database is known to be well at this time, or to be out. */
static void
probe(TimestampTz time)
{
	outage_note_flush(quorum_needs_standby(quorum) ? write_probe() : GetFlushRecPtr(NULL), time);
	for (;;)
	{
		TimestampTz wake_at = outage_review();

		if (is_out() || mailbox->well_at >= time)
			break;
		if (!quorum_request_wakeup(quorum, awaited.position))
			wake_at = lf_clock_now() + PROBE_POLL_INTERVAL;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 lf_milliseconds_until(wake_at, lf_clock_now()),
						 lf_wait_event(LF_WAIT_KEEPER_MAIN));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	SetLatch(MyLatch); /* the wake-ups may have been meant for the main loop too */
}

bool
outage_saves(const Lease *lease, Moment *at)
{
	Assert(lease_is_over(lease, *at));
	if (is_out() || !lease_outlives_outage_since(lease, *at, mailbox->well_at))
		return false;
	probe(at->now);
	at->outage = outage;
	return !lease_is_over(lease, *at);
}
