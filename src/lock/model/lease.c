/*
 * lease.c
 *		The rules of a lease, as pure functions of a row, a request and the time.
 *
 * A lease is in one of three states:
 *
 *		live		before its end, and not released
 *		held back	before its end, but released with a min_hold or under a delay
 *		over		from its end on
 *
 * Grace is never stored. expires_at stays the end that the last grant or
 * renewal set, and what an outage adds is worked out from that each time. So an
 * outage writes no row, and no series of them can add more than the grace.
 *
 * Nothing here calls the server, so the property tests link it alone.
 */
#include "postgres.h"

#include "lock/model/lease.h"

bool
lease_has_grace(const Lease *lease)
{
	return lease->terms.grace > 0 && !lease->released && !lease->unclaimed &&
		   lease->expires_at != LEASE_ENDED;
}

static int64
time_to_come_back(const Lease *lease)
{
	int64 shortest = lease->predates_start ? SHORTEST_EXTENSION_AFTER_START : 0;

	return Max(shortest, Min(lease->last_ttl, LONGEST_EXTENSION));
}

TimestampTz
lease_end(const Lease *lease, Moment at)
{
	TimestampTz back_by;

	if (!lease_has_grace(lease) || lease->expires_at <= at.outage.began)
		return lease->expires_at;

	/* For an outage before the last renewal, this is no later than expires_at. */
	back_by = Min(at.outage.ended, at.now) + time_to_come_back(lease);
	return Max(lease->expires_at, Min(back_by, lease->expires_at + lease->terms.grace));
}

bool
lease_is_over(const Lease *lease, Moment at)
{
	return at.now >= lease_end(lease, at);
}

bool
lease_is_live(const Lease *lease, Moment at)
{
	return !lease->released && !lease_is_over(lease, at);
}

TimestampTz
lease_renewed_at(const Lease *lease)
{
	return lease->expires_at - lease->last_ttl;
}

bool
lease_outlives_outage_since(const Lease *lease, Moment at, TimestampTz since)
{
	return lease_has_grace(lease) && since < lease_end(lease, at) &&
		   at.now < lease->expires_at + lease->terms.grace;
}

/*
 * While a lease that the first has extended can still be live, the two count as
 * one. That also saves a lease which ran out between them, if its end is not yet
 * on record, and so if nobody has been told of it.
 */
Outage
outage_followed_by(Outage first, Outage second)
{
	Assert(first.ended != NEVER);
	if (first.ended + LONGEST_EXTENSION <= second.began)
		return second;
	return (Outage){.began = Min(first.began, second.began),
					.ended = Max(first.ended, second.ended)};
}

Moment
service_moment(Service service, TimestampTz now)
{
	Moment at = {.now = now, .outage = service.last_outage};

	if (now >= service.out_at)
		at.outage =
			outage_followed_by(at.outage, (Outage){.began = service.well_at, .ended = NEVER});
	return at;
}

TimestampTz
lease_end_after_restart(TimestampTz expires_at, int64 last_ttl, TimestampTz restart)
{
	return Min(expires_at, restart + last_ttl);
}

TimestampTz
lease_row_epoch(const Lease *lease, TimestampTz restart)
{
	/* Any other value than the restart's marks a row as older than that. */
	return lease->predates_start && !lease->released && !lease->unclaimed ? restart - 1 : restart;
}

bool
terms_repeat(const Terms *terms, const Terms *original)
{
	return terms->request_id[0] != '\0' && terms->owner == original->owner &&
		   terms->shared == original->shared &&
		   strcmp(terms->request_id, original->request_id) == 0 &&
		   strcmp(terms->holder, original->holder) == 0;
}

int
terms_capacity(const Terms *terms)
{
	if (!terms->shared)
		return 1;
	return terms->max_holders > 0 ? terms->max_holders : LF_MAX_HOLDERS;
}

void
lease_grant(Lease *lease, const Terms *terms, int64 token, TimestampTz now)
{
	lease->terms = *terms;
	lease->token = token;
	lease->acquired_at = now;
	lease->expires_at = now + terms->ttl;
	lease->last_ttl = terms->ttl;
	lease->released = lease->delayed = lease->unclaimed = lease->predates_start = false;
	lease->complete_was_called = false;
	lease->run[0] = '\0';
}

void
lease_unclaim(Lease *lease, TimestampTz until, TimestampTz now)
{
	lease->unclaimed = true;
	lease->expires_at = until;
	lease->last_ttl = until - now;
}

void
lease_claim(Lease *lease, int64 ttl, TimestampTz now)
{
	Assert(lease->unclaimed);
	lease->unclaimed = lease->predates_start = false;
	lease->acquired_at = now;
	lease->expires_at = now + ttl;
	lease->last_ttl = ttl;
}

void
lease_renew(Lease *lease, int64 ttl, Moment at)
{
	TimestampTz end = lease_end(lease, at);

	Assert(lease_is_live(lease, at));

	/* A renewal must not take away time that the holder was promised, or that an outage gave it. */
	end = Max(end, at.now + (ttl != 0 ? ttl : lease->terms.ttl));
	if (end > lease->expires_at)
	{
		lease->expires_at = end;
		lease->last_ttl = end - at.now;
	}
	lease->predates_start = false;
}

void
lease_close(Lease *lease, TimestampTz hold_until, TimestampTz now)
{
	lease->released = true;
	lease->unclaimed = lease->complete_was_called = false;
	lease->run[0] = '\0';
	if (hold_until > now)
	{
		lease->expires_at = hold_until;
		lease->last_ttl = hold_until - now;
	}
	else
		lease->expires_at = LEASE_ENDED;
}

TimestampTz
lease_min_hold_end(const Lease *lease, int64 min_hold, TimestampTz now)
{
	/* After a restart, acquired_at may lie in the future. */
	return Min(lease->acquired_at, now) + min_hold;
}
