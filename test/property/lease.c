/*
 * lease.c
 *		Holds the rules of a lease to their promises, over random histories.
 *
 * Each history is a lock's life: grants, renewals, releases, the passing of time, and restarts
 * under a clock that may have been stepped. Beside the lease runs a record of what its callers
 * were promised, and after every step the two must agree. Times and durations cluster on the
 * boundaries, where the mistakes are.
 *
 * Links: src/lock/model/lease.o
 */
#include "postgres_fe.h"

#include "lock/model/lease.h"
#include "properties.h"

#define STEPS 200
#define MIN_TTL INT64CONST(10000)
#define MAX_DURATION (31 * USECS_PER_DAY)

typedef enum Property
{
	LIVE_AS_PROMISED,
	CLOSED_AS_PROMISED,
	GRANT_IS_KEPT,
	RECORDED_END_IS_FINAL,
	RESTART_NEVER_STRETCHES,
	RESTART_KEEPS_THE_END,
	RETRY_MATCHES_EXACTLY,
	PROPERTY_COUNT
} Property;

static const char *const property_names[PROPERTY_COUNT] = {
	[LIVE_AS_PROMISED] = "a grant lives until its latest promised end or its release",
	[CLOSED_AS_PROMISED] = "a lock is free exactly when no grant lives and no min_hold runs",
	[GRANT_IS_KEPT] = "nothing changes a grant's terms, token or start",
	[RECORDED_END_IS_FINAL] = "no clock takes a recorded end back",
	[RESTART_NEVER_STRETCHES] = "a restart leaves at most the ttl that last set the end",
	[RESTART_KEEPS_THE_END] = "a restart under a sound clock changes nothing",
	[RETRY_MATCHES_EXACTLY] = "a retry has the same holder, role, mode and request id",
};

typedef struct History
{
	Lease lease;
	TimestampTz now;

	/* What callers were promised. */
	Terms terms;
	int64 token;
	TimestampTz granted_at;
	TimestampTz end;  /* of the lease, or of the min_hold */
	int64 end_set_by; /* the ttl or min_hold that gave that end */
	bool released;
	bool end_recorded;
} History;

/* As often as not, the duration is within a microsecond of the interesting one. */
static int64
random_duration(int64 shortest, int64 interesting)
{
	int64 duration;

	if (one_in(2))
		duration = interesting + between(-1, 1);
	else
		duration = between(0, 2 * MAX_DURATION) >> between(0, 32);
	return Max(shortest, Min(duration, MAX_DURATION));
}

/* Few enough values that two termss often share some, and one may be a prefix of another. */
static void
random_text(char *text, int64 shortest, int64 longest)
{
	int64 length = one_in(3) ? longest : between(shortest, 2);

	memset(text, 'x', length);
	text[length] = '\0';
	if (length > 0 && one_in(3))
		text[length - 1] = 'X';
}

static Terms
random_terms(void)
{
	Terms terms = {.ttl = random_duration(MIN_TTL, USECS_PER_SEC)};

	terms.session = between(0, 2);
	terms.owner = (Oid) between(10, 11);
	terms.durable = one_in(2);
	terms.shared = one_in(4);
	random_text(terms.holder, 1, LF_MAX_HOLDER_BYTES);
	random_text(terms.request_id, 0, LF_MAX_REQUEST_ID_BYTES);
	return terms;
}

static bool
same_caller(const Terms *a, const Terms *b)
{
	return a->owner == b->owner && a->shared == b->shared && strcmp(a->holder, b->holder) == 0 &&
		   strcmp(a->request_id, b->request_id) == 0;
}

static bool
promised_closed(const History *history)
{
	return !history->end_recorded && history->now < history->end;
}

static bool
promised_live(const History *history)
{
	return promised_closed(history) && !history->released;
}

/* Without grace, outages must make no difference. */
static Moment
at(TimestampTz now)
{
	return (Moment){.now = now, .outage = {.began = DT_NOBEGIN, .ended = one_in(2) ? now : NEVER}};
}

static void
acquire(History *history)
{
	Terms terms = random_terms();

	check(RETRY_MATCHES_EXACTLY,
		  terms_repeat(&terms, &history->terms) ==
			  (terms.request_id[0] != '\0' && same_caller(&terms, &history->terms)));
	if (promised_closed(history))
		return;

	history->terms = terms;
	history->token += between(1, 3);
	history->granted_at = history->now;
	history->end = history->now + terms.ttl;
	history->end_set_by = terms.ttl;
	history->released = false;
	history->end_recorded = false;
	lease_grant(&history->lease, &terms, history->token, history->now);
}

static void
renew(History *history)
{
	int64 asked = one_in(3) ? 0 : random_duration(MIN_TTL, history->end - history->now);
	int64 ttl = asked != 0 ? asked : history->terms.ttl;

	if (!promised_live(history))
		return;

	/* When two calls gave the same end, either may count as having set it. */
	if (history->now + ttl == history->end)
		history->end_set_by = Max(history->end_set_by, ttl);
	else if (history->now + ttl > history->end)
	{
		history->end = history->now + ttl;
		history->end_set_by = ttl;
	}
	lease_renew(&history->lease, asked, at(history->now));
}

static void
release(History *history)
{
	int64 min_hold = one_in(2) ? 0 : random_duration(0, history->now - history->granted_at);

	if (!promised_live(history))
		return;

	history->released = true;
	history->end = history->granted_at + min_hold;
	history->end_set_by = min_hold;
	history->end_recorded = min_hold == 0 || history->end <= history->now;
	lease_close(&history->lease, lease_min_hold_end(&history->lease, min_hold, history->now),
				history->now);
}

static void
pass_time(History *history)
{
	history->now += random_duration(0, history->end - history->now) / (one_in(2) ? 1 : 4);
}

static void
record_end(History *history)
{
	if (history->now < history->end)
		return;
	history->end_recorded = true;
	lease_close(&history->lease, LEASE_ENDED, history->now);
}

static void
restart_under_sound_clock(History *history)
{
	const Lease *lease = &history->lease;

	check(RESTART_KEEPS_THE_END, lease_end_after_restart(lease->expires_at, lease->last_ttl,
														 history->now) == lease->expires_at);
}

/* Played on a copy, so that the history itself keeps to one clock. */
static void
restart_under_slow_clock(History *history)
{
	TimestampTz restart = history->now - random_duration(0, history->now - history->granted_at);
	Lease lease = history->lease;

	lease.expires_at = lease_end_after_restart(lease.expires_at, lease.last_ttl, restart);
	if (history->end_recorded)
		check(RECORDED_END_IS_FINAL,
			  lease_is_over(&lease, at(restart)) && !lease_is_live(&lease, at(restart)));
	else
		check(RESTART_NEVER_STRETCHES,
			  lease.expires_at <= Min(history->end, restart + history->end_set_by) &&
				  lease.expires_at - restart >= history->end - history->now);
}

static void
compare(const History *history)
{
	const Lease *lease = &history->lease;

	check(LIVE_AS_PROMISED, lease_is_live(lease, at(history->now)) == promised_live(history));
	check(CLOSED_AS_PROMISED, lease_is_over(lease, at(history->now)) != promised_closed(history));
	if (promised_live(history))
		check(GRANT_IS_KEPT, same_caller(&lease->terms, &history->terms) &&
								 lease->terms.ttl == history->terms.ttl &&
								 lease->terms.session == history->terms.session &&
								 lease->terms.durable == history->terms.durable &&
								 lease->token == history->token &&
								 lease->acquired_at == history->granted_at);
}

static void
play_history(void)
{
	static void (*const steps[])(History *) = {acquire,
											   renew,
											   renew,
											   release,
											   pass_time,
											   pass_time,
											   record_end,
											   restart_under_sound_clock,
											   restart_under_slow_clock};

	/* PostgreSQL's epoch is in 2000, so a timestamp may be negative. */
	History history = {.now = between(-400, 40000) * USECS_PER_DAY, .end_recorded = true};

	acquire(&history);
	for (int i = 0; i < STEPS; i++)
	{
		steps[between(0, lengthof(steps) - 1)](&history);
		compare(&history);
	}
}

int
main(void)
{
	return check_properties(property_names, PROPERTY_COUNT, play_history);
}
