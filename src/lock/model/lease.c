/*
 * lease.c
 *		The rules of a lease, as pure functions of a row, a request and the time.
 *
 * A lock is in one of three states:
 *
 *		live		before expires_at, and not released
 *		held back	before expires_at, but released with a min_hold
 *		free		from expires_at on
 *
 * Nothing here calls the server, so the property test links it alone.
 */
#include "postgres.h"

#include "lock/model/lease.h"

bool
lease_is_free(const Lease *lease, TimestampTz now)
{
	return now >= lease->expires_at;
}

bool
lease_is_live(const Lease *lease, TimestampTz now)
{
	return !lease->released && !lease_is_free(lease, now);
}

bool
lease_is_grant(const Lease *lease, int64 token, TimestampTz now)
{
	return lease_is_live(lease, now) && lease->token == token;
}

bool
claim_repeats(const Claim *claim, const Claim *original)
{
	return claim->request_id[0] != '\0' && claim->owner == original->owner &&
		   strcmp(claim->request_id, original->request_id) == 0 &&
		   strcmp(claim->holder, original->holder) == 0;
}

TimestampTz
lease_end_after_restart(TimestampTz expires_at, int64 last_ttl, TimestampTz restart)
{
	return Min(expires_at, restart + last_ttl);
}

bool
lease_record_end(Lease *lease, TimestampTz now)
{
	if (lease->expires_at == LEASE_ENDED || !lease_is_free(lease, now))
		return false;
	lease->expires_at = LEASE_ENDED;
	return true;
}

void
lease_grant(Lease *lease, const Claim *claim, int64 token, TimestampTz now)
{
	lease->claim = *claim;
	lease->token = token;
	lease->acquired_at = now;
	lease->expires_at = now + claim->ttl;
	lease->last_ttl = claim->ttl;
	lease->released = false;
}

void
lease_renew(Lease *lease, int64 ttl, TimestampTz now)
{
	if (ttl == 0)
		ttl = lease->claim.ttl;

	/* A late renewal must not take away time that the holder was promised. */
	if (now + ttl > lease->expires_at)
	{
		lease->expires_at = now + ttl;
		lease->last_ttl = ttl;
	}
}

void
lease_release(Lease *lease, int64 min_hold, TimestampTz now)
{
	/* After a restart, acquired_at may lie in the future. */
	TimestampTz hold_until = Min(lease->acquired_at, now) + min_hold;

	lease->released = true;
	if (hold_until > now)
	{
		lease->expires_at = hold_until;
		lease->last_ttl = hold_until - now;
	}
	else
		lease->expires_at = LEASE_ENDED;
}
