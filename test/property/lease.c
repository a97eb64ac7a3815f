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

#include "common/pg_prng.h"
#include "lock/model/lease.h"

#define HISTORIES 2000
#define STEPS 200
#define DEFAULT_SEED 1
#define MIN_TTL INT64CONST(10000)
#define MAX_DURATION (31 * USECS_PER_DAY)

typedef enum Property
{
	LIVE_AS_PROMISED,
	CLOSED_AS_PROMISED,
	ONLY_THE_LATEST_TOKEN,
	GRANT_IS_KEPT,
	END_IS_RECORDED_ONCE,
	RECORDED_END_IS_FINAL,
	RESTART_NEVER_STRETCHES,
	RESTART_KEEPS_THE_END,
	RETRY_MATCHES_EXACTLY,
	PROPERTY_COUNT
} Property;

static const char *const property_names[PROPERTY_COUNT] = {
	[LIVE_AS_PROMISED] = "a grant lives until its latest promised end or its release",
	[CLOSED_AS_PROMISED] = "a lock is free exactly when no grant lives and no min_hold runs",
	[ONLY_THE_LATEST_TOKEN] = "no token but the live grant's is accepted",
	[GRANT_IS_KEPT] = "nothing changes a grant's claim, token or start",
	[END_IS_RECORDED_ONCE] = "an end is recorded once, and not before it has come",
	[RECORDED_END_IS_FINAL] = "no clock takes a recorded end back",
	[RESTART_NEVER_STRETCHES] = "a restart leaves at most the ttl that last set the end",
	[RESTART_KEEPS_THE_END] = "a restart under a sound clock changes nothing",
	[RETRY_MATCHES_EXACTLY] = "a retry has the same holder, role and request id",
};

typedef struct History
{
	Lease lease;
	TimestampTz now;

	/* What callers were promised. */
	Claim claim;
	int64 token;
	TimestampTz granted_at;
	TimestampTz end;  /* of the lease, or of the min_hold */
	int64 end_set_by; /* the ttl or min_hold that gave that end */
	bool released;
	bool end_recorded;
} History;

static pg_prng_state prng;
static int step_number;
static int checks[PROPERTY_COUNT];
static int failures[PROPERTY_COUNT];

static void
check(Property property, bool holds)
{
	checks[property]++;
	if (!holds && failures[property]++ == 0)
		printf("# first broken at step %d: %s\n", step_number, property_names[property]);
}

static int64
between(int64 low, int64 high)
{
	return low + (int64) pg_prng_uint64_range(&prng, 0, high - low);
}

static bool
one_in(int n)
{
	return between(1, n) == 1;
}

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

/* Few enough values that two claims often share some, and one may be a prefix of another. */
static void
random_text(char *text, int64 shortest, int64 longest)
{
	int64 length = one_in(3) ? longest : between(shortest, 2);

	memset(text, 'x', length);
	text[length] = '\0';
	if (length > 0 && one_in(3))
		text[length - 1] = 'X';
}

static Claim
random_claim(void)
{
	Claim claim = {.ttl = random_duration(MIN_TTL, USECS_PER_SEC)};

	claim.session = between(0, 2);
	claim.owner = (Oid) between(10, 11);
	claim.durable = one_in(2);
	random_text(claim.holder, 1, LF_MAX_HOLDER_BYTES);
	random_text(claim.request_id, 0, LF_MAX_REQUEST_ID_BYTES);
	return claim;
}

static bool
same_caller(const Claim *a, const Claim *b)
{
	return a->owner == b->owner && strcmp(a->holder, b->holder) == 0 &&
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

static void
acquire(History *history)
{
	Claim claim = random_claim();

	check(RETRY_MATCHES_EXACTLY,
		  claim_repeats(&claim, &history->claim) ==
			  (claim.request_id[0] != '\0' && same_caller(&claim, &history->claim)));
	if (promised_closed(history))
		return;

	history->claim = claim;
	history->token += between(1, 3);
	history->granted_at = history->now;
	history->end = history->now + claim.ttl;
	history->end_set_by = claim.ttl;
	history->released = false;
	history->end_recorded = false;
	lease_grant(&history->lease, &claim, history->token, history->now);
}

static void
renew(History *history)
{
	int64 asked = one_in(3) ? 0 : random_duration(MIN_TTL, history->end - history->now);
	int64 ttl = asked != 0 ? asked : history->claim.ttl;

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
	lease_renew(&history->lease, asked, history->now);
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
	lease_release(&history->lease, min_hold, history->now);
}

static void
pass_time(History *history)
{
	history->now += random_duration(0, history->end - history->now) / (one_in(2) ? 1 : 4);
}

static void
record_end(History *history)
{
	bool is_news = !history->end_recorded && history->now >= history->end;

	check(END_IS_RECORDED_ONCE, lease_record_end(&history->lease, history->now) == is_news);
	history->end_recorded |= is_news;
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
			  lease_is_free(&lease, restart) && !lease_is_grant(&lease, lease.token, restart));
	else
		check(RESTART_NEVER_STRETCHES,
			  lease.expires_at <= Min(history->end, restart + history->end_set_by) &&
				  lease.expires_at - restart >= history->end - history->now);
}

static void
compare(const History *history)
{
	const Lease *lease = &history->lease;
	int64 token = history->token + between(-2, 1);

	check(LIVE_AS_PROMISED, lease_is_live(lease, history->now) == promised_live(history));
	check(CLOSED_AS_PROMISED, lease_is_free(lease, history->now) != promised_closed(history));
	check(ONLY_THE_LATEST_TOKEN, lease_is_grant(lease, token, history->now) ==
									 (token == history->token && promised_live(history)));
	if (promised_live(history))
		check(GRANT_IS_KEPT, same_caller(&lease->claim, &history->claim) &&
								 lease->claim.ttl == history->claim.ttl &&
								 lease->claim.session == history->claim.session &&
								 lease->claim.durable == history->claim.durable &&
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
		step_number++;
		steps[between(0, lengthof(steps) - 1)](&history);
		compare(&history);
	}
}

int
main(void)
{
	const char *chosen_seed = getenv("LOCKFENCE_SEED");
	unsigned long long seed = chosen_seed ? strtoull(chosen_seed, NULL, 10) : DEFAULT_SEED;
	bool all_hold = true;

	printf("1..%d\n# LOCKFENCE_SEED=%llu\n", PROPERTY_COUNT, seed);
	pg_prng_seed(&prng, seed);
	for (int i = 0; i < HISTORIES; i++)
		play_history();

	for (int property = 0; property < PROPERTY_COUNT; property++)
	{
		bool holds = checks[property] > 0 && failures[property] == 0;

		printf("%s %d - %s (%d checks)\n", holds ? "ok" : "not ok", property + 1,
			   property_names[property], checks[property]);
		all_hold &= holds;
	}
	return all_hold ? EXIT_SUCCESS : EXIT_FAILURE;
}
