/*
 * troubles.c
 *		Remembers when the database was not well, and checks grace and failures by that.
 */
#include "postgres.h"

#include "test/simulator/report.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/run.h"
#include "test/simulator/checks/checks.h"
#include "common/settings.h"

/* By so much, the keeper may misplace the start or the end of an outage. */
#define TOLERANCE MILLISECONDS(50)

/* An idle keeper leaves so long between its batches. */
#define KEEPER_REST MILLISECONDS(250)

typedef struct Period
{
	Trouble trouble;
	TimestampTz began;
	TimestampTz ended;
	struct Period *next;
} Period;

static Period *first_period;
static Period **end_of_periods = &first_period;
static Period *keeper_absence;
static Period *keeper_stall;
static TimestampTz keeper_returned_at;

static Period *
add_period(Trouble trouble, TimestampTz began, TimestampTz ended)
{
	Period *period = *end_of_periods = arena_new(Period);

	*period = (Period){.trouble = trouble, .began = began, .ended = ended};
	end_of_periods = &period->next;
	return period;
}

void
note_trouble(Trouble trouble, TimestampTz began, TimestampTz ended)
{
	(void) add_period(trouble, began, ended);
}

void
note_stall(int64 duration)
{
	if (me->is_serving)
		keeper_stall = add_period(TROUBLE_OUTAGE, present, present + duration);
	else
		note_trouble(TROUBLE_OTHER, present, present + duration);
}

static bool
is_another_serving(void)
{
	foreach_process(process)
	{
		if (process != me && process->is_serving)
			return true;
	}
	return false;
}

void
note_keeper_absent(void)
{
	/* A restart ends a stall. */
	if (keeper_stall != NULL)
		keeper_stall->ended = Min(keeper_stall->ended, present);

	/* A keeper that finds the mailbox taken exits, and the other's batch goes on. */
	if (!is_another_serving())
		batch_begins();
	if (keeper_absence == NULL)
		keeper_absence = add_period(TROUBLE_OTHER, present, NEVER);
}

void
note_keeper_present(void)
{
	if (keeper_absence != NULL)
		keeper_returned_at = keeper_absence->ended = present;
	keeper_absence = NULL;
}

bool
was_keeper_absent_since(TimestampTz since)
{
	return keeper_absence != NULL || keeper_returned_at >= since;
}

/* Counts the time twice where two troubles overlap. */
static int64
trouble_between(TimestampTz from, TimestampTz to)
{
	int64 total = 0;

	for (const Period *period = first_period; period != NULL; period = period->next)
	{
		if (period->began <= to && period->ended >= from)
			total += period->trouble >= TROUBLE_ERROR ? CLEARLY_AN_OUTAGE
													  : Min(period->ended, present) - period->began;
	}
	return total;
}

/* Of its part that lies in that time. */
int64
longest_trouble(TimestampTz from, TimestampTz to)
{
	int64 longest = 0;

	for (const Period *period = first_period; period != NULL; period = period->next)
		longest = Max(longest, Min(period->ended, to) - Max(period->began, from));
	return longest;
}

/* By how much something that should be prompt may be late, if it happens in that time. */
int64
leeway(TimestampTz from, TimestampTz to)
{
	return CLEARLY_NO_OUTAGE + trouble_between(from, to);
}

/*
 * The keeper measures a stall from one batch to the next, which may add a rest at either
 * end. It ignores gaps under a second, so that at most doubles the trouble.
 */
int64
leeway_for_places(TimestampTz from, TimestampTz to)
{
	int64 rests = 0;

	for (const Period *period = first_period; period != NULL; period = period->next)
	{
		if (period->began <= to && period->ended >= from)
			rests += Min(Min(period->ended, present) - period->began, 2 * KEEPER_REST);
	}
	return leeway(from, to) + rests;
}

void
check_failure_has_cause(const SqlCall *call, const char *message)
{
	check(lf_timeout < 1000 || strstr(message, "ended before") != NULL ||
			  trouble_between(call->began_at - SECONDS(1), present) > 0,
		  LIVENESS, "%s fails while all is well", describe_call(call));
}

/* The manual's formula, over the true outages. Those before a grant was claimed do not count. */
static TimestampTz
end_with_grace(const Stored *stored)
{
	const Lease *lease = stored->lease;
	TimestampTz renewed_at = Max(lease->expires_at - lease->last_ttl, stored->unclaimed_until);
	TimestampTz end = lease->expires_at;

	for (const Period *period = first_period; period != NULL; period = period->next)
	{
		int64 ttl = Min(lease->last_ttl, SECONDS(30));

		if (period->trouble == TROUBLE_OTHER || period->trouble == TROUBLE_ERROR ||
			period->ended - period->began < CLEARLY_AN_OUTAGE || period->began < renewed_at ||
			period->began + TOLERANCE >= end)
			continue;
		if (period->trouble == TROUBLE_RESTART)
			ttl = Max(ttl, SECONDS(20));
		end = Max(end, Min(period->ended + ttl, lease->expires_at + lease->terms.grace));
	}
	return end;
}

static void
check_end(const Entry *entry)
{
	const Lease *lease = entry->stored.lease;
	TimestampTz at = entry->stored.ending.at;
	TimestampTz due = end_with_grace(&entry->stored);
	TimestampTz renewed_at = lease->expires_at - lease->last_ttl;

	/* If its grace is used up before an outage can be known, it lasts but has an earlier end. */
	bool has_lasted = due == lease->expires_at + lease->terms.grace &&
					  due - at < CLEARLY_AN_OUTAGE && entry->stored.ended->visible_at >= due;

	check(entry->stored.ending.reason == END_FORCED || at >= due - TOLERANCE || has_lasted,
		  GRACE_IS_GIVEN, "%s expired at %.6f instead of %.6f", describe_entry(entry), seconds(at),
		  seconds(due));
	check(at <= lease->expires_at + lease->terms.grace &&
			  (at <= lease->expires_at + TOLERANCE ||
			   trouble_between(renewed_at - SECONDS(1), entry->stored.ended->visible_at) >
				   CLEARLY_NO_OUTAGE),
		  GRACE_IS_EARNED, "%s ended at %.6f instead of %.6f", describe_entry(entry), seconds(at),
		  seconds(lease->expires_at));
}

/* An outage may prove long only after a lease has ended, so this waits for the end of the run. */
void
check_grace(void)
{
	for (int name = 0; name < BUSY_NAMES; name++)
	{
		foreach_entry(entry, name)
		{
			EndReason reason = entry->stored.ending.reason;

			if (entry->stored.ended != NULL && !entry->stored.lacks_history &&
				(reason == END_EXPIRED || reason == END_FORCED))
				check_end(entry);
		}
	}
}
