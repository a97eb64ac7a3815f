/*
 * grace.c
 *		Holds the rule of grace to its promises, over random histories.
 *
 * Each history is one grant's life through renewals and outages. Beside it runs the rule as the
 * manual gives it, which moves a stored end after each outage. The code stores nothing and keeps
 * one outage, and the two must agree for as long as the grant lives.
 *
 * Links: src/lock/model/lease.o
 */
#include "postgres_fe.h"

#include "lock/model/lease.h"
#include "properties.h"

#define STEPS 60

typedef enum Property
{
	ENDS_AS_THE_RULE_SAYS,
	NOTHING_ADDED_WHILE_WELL,
	NEVER_PAST_THE_GRACE,
	LIVES_THROUGH_AN_OUTAGE,
	RENEWAL_NEVER_SHORTENS,
	ENDED_BEFORE_STAYS_ENDED,
	CLOSED_GETS_NOTHING,
	DOUBT_IS_NOT_MISSED,
	PROPERTY_COUNT
} Property;

static const char *const property_names[PROPERTY_COUNT] = {
	[ENDS_AS_THE_RULE_SAYS] = "a lease ends where the rule puts it after each outage",
	[NOTHING_ADDED_WHILE_WELL] = "with no outage since the last renewal, grace adds nothing",
	[NEVER_PAST_THE_GRACE] = "no series of outages takes a lease past its renewed end and grace",
	[LIVES_THROUGH_AN_OUTAGE] = "during an outage a lease lives until its grace runs out",
	[RENEWAL_NEVER_SHORTENS] = "a renewal takes nothing away that an outage has added",
	[ENDED_BEFORE_STAYS_ENDED] = "an outage does nothing for a lease that ended before it",
	[CLOSED_GETS_NOTHING] = "an outage undoes no release or recorded end, and adds to no min_hold",
	[DOUBT_IS_NOT_MISSED] = "the keeper asks whenever an unnoticed outage would save a lease",
};

typedef struct History
{
	Lease lease;
	Moment at;

	/* By the manual. */
	TimestampTz end;
	TimestampTz renewed_end;
	int64 ttl;
	bool has_had_outage; /* since the last renewal */
	bool has_restarted;	 /* likewise */
} History;

/* Whole seconds, so that times often coincide. */
static int64
seconds_up_to(int64 most)
{
	return between(1, one_in(2) ? most : 4) * USECS_PER_SEC;
}

static void
renew(History *history)
{
	int64 ttl = one_in(2) ? history->lease.terms.ttl : seconds_up_to(60);
	TimestampTz end_before = lease_end(&history->lease, history->at);

	history->end = Max(history->end, history->at.now + ttl);
	if (history->end > history->renewed_end)
		history->ttl = history->end - history->at.now;
	history->renewed_end = history->end;
	history->has_had_outage = history->has_restarted = false;
	lease_renew(&history->lease, ttl, history->at);
	check(RENEWAL_NEVER_SHORTENS, lease_end(&history->lease, history->at) >= end_before);
}

static void
pass_time(History *history)
{
	history->at.now += seconds_up_to(40);
}

static void
suffer_outage(History *history)
{
	TimestampTz limit = history->renewed_end + history->lease.terms.grace;
	Moment *at = &history->at;
	TimestampTz back_by;

	at->outage = outage_followed_by(at->outage, (Outage){.began = at->now, .ended = NEVER});
	at->now += seconds_up_to(100);
	check(LIVES_THROUGH_AN_OUTAGE, lease_is_live(&history->lease, *at) == (at->now < limit));

	at->outage.ended = at->now;
	back_by = at->now + Min(history->ttl, 30 * USECS_PER_SEC);
	if (one_in(3))
		history->has_restarted = history->lease.predates_start = true;
	if (history->has_restarted)
		back_by = Max(back_by, at->now + 20 * USECS_PER_SEC);
	history->end = Max(history->end, Min(back_by, limit));
	history->has_had_outage = true;
}

/* Played on copies. */
static void
close_before_outage(History *history)
{
	TimestampTz now = history->at.now;
	TimestampTz hold_until = one_in(2) ? LEASE_ENDED : now + seconds_up_to(20);
	Moment later = {.now = now + seconds_up_to(20), .outage = {DT_NOBEGIN, NEVER}};
	Lease lease = history->lease;

	lease_close(&lease, hold_until, now);
	check(CLOSED_GETS_NOTHING,
		  lease_end(&lease, later) == hold_until && !lease_is_live(&lease, later));
}

static void
check_after_the_end(const History *history)
{
	const Lease *lease = &history->lease;
	Moment at = history->at;
	TimestampTz well_at = history->end + between(-2, 1) * USECS_PER_SEC;
	Moment in_outage = {.now = at.now, .outage = {.began = well_at, .ended = NEVER}};

	if (well_at >= history->end)
		check(ENDED_BEFORE_STAYS_ENDED,
			  lease_is_over(lease, in_outage) && !lease_outlives_outage_since(lease, at, well_at));
	else
		check(DOUBT_IS_NOT_MISSED, lease_outlives_outage_since(lease, at, well_at) ==
									   (at.now < history->renewed_end + lease->terms.grace));
}

static void
play_history(void)
{
	static void (*const steps[])(History *) = {renew,		  renew,		 pass_time,
											   suffer_outage, suffer_outage, close_before_outage};
	Terms terms = {.ttl = seconds_up_to(90), .grace = one_in(8) ? 0 : seconds_up_to(600)};
	History history = {.at = {.now = between(-400, 40000) * USECS_PER_DAY, .outage = NO_OUTAGE},
					   .ttl = terms.ttl};

	/* As after a restart. */
	if (one_in(2))
		history.at.outage = (Outage){.began = DT_NOBEGIN, .ended = history.at.now};
	history.end = history.renewed_end = history.at.now + terms.ttl;
	lease_grant(&history.lease, &terms, 1, history.at.now);

	for (int i = 0; i < STEPS && history.at.now < history.end; i++)
	{
		TimestampTz end;

		steps[between(0, lengthof(steps) - 1)](&history);
		end = lease_end(&history.lease, history.at);
		check(ENDS_AS_THE_RULE_SAYS, end == history.end);
		check(NEVER_PAST_THE_GRACE, end <= history.renewed_end + terms.grace);
		if (!history.has_had_outage)
			check(NOTHING_ADDED_WHILE_WELL, end == history.renewed_end);
	}
	if (history.at.now >= history.end)
		check_after_the_end(&history);
}

int
main(void)
{
	return check_properties(property_names, PROPERTY_COUNT, play_history);
}
