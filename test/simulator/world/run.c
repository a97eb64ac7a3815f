/*
 * run.c
 *		One run, and the shape that its seed gives it.
 *
 * Each run leaves most calls and faults out, because a race needs the few that
 * take part in it to meet often. At the end the faults stop, and all must settle.
 */
#include "postgres.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/standins/standins.h"
#include "test/simulator/world/database.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"
#include "test/simulator/world/wal.h"

#define LONGEST_RUN SECONDS(60)
#define TIME_TO_SETTLE SECONDS(1000)
#define SEEDS_PER_WRAPPER_RUN 8
#define SEEDS_PER_PARTIAL_RUN 32
#define SEEDS_PER_GRACE_RUN 64

Shape shape;
pg_prng_state generator;

/* Keeps each of the usual weights, roughly, one time in so many. */
static void
draw_weights(int *weights, const int *usual, int count, int odds)
{
	for (int i = 0; i < count; i++)
		weights[i] = one_in(odds) ? usual[i] * (int) between(1, 4) : 0;
}

static int
draw_odds(void)
{
	return one_in(2) ? 0 : (int) spread(1, 8);
}

static void
draw_clients(void)
{
	static const int actions[ACTION_COUNT] = {
		[ACTION_ACQUIRE] = 8, [ACTION_RETRY] = 16,	   [ACTION_RENEW] = 6, [ACTION_RELEASE] = 8,
		[ACTION_FORCE] = 2,	  [ACTION_IS_HELD] = 4,	   [ACTION_WATCH] = 4, [ACTION_ADVANCE] = 1,
		[ACTION_WORK] = 8,	  [ACTION_DISCONNECT] = 4, [ACTION_AUDIT] = 1};
	static const int forms[FORM_COUNT] = {
		[FORM_ONE] = 4, [FORM_ALL] = 4, [FORM_ANY] = 2, [FORM_SHARED] = 4, [FORM_ONCE] = 3};

	shape.clients = (int) between(2, one_in(4) ? MAX_CLIENTS : 4);
	shape.names = (int) between(1, BUSY_NAMES);
	shape.calls = (int) spread(30, 300);
	draw_weights(shape.actions, actions, ACTION_FINISH, 2); /* add_wrappers weighs that one */
	shape.actions[ACTION_ACQUIRE] += 4;
	shape.actions[ACTION_RELEASE] += one_in(2) ? 8 : 0;
	draw_weights(shape.forms, forms, FORM_COUNT, 3);
	shape.forms[below(FORM_COUNT)] += 4;

	shape.grace = one_in(4) ? spread(SECONDS(1), SECONDS(40)) : 0;
	shape.shortest_ttl = spread(MILLISECONDS(10), SECONDS(2));
	shape.longest_ttl = shape.shortest_ttl * spread(1, 8);
	shape.longest_pause = spread(10, shape.longest_ttl);
	shape.longest_wait = spread(MILLISECONDS(1), 4 * shape.longest_ttl);
	shape.timeout_ms = (int) spread(10, 5000);
	shape.evict_after_ms = one_in(4) ? -1 : (int) spread(1, 1000);
	shape.ephemeral_odds = draw_odds();
	shape.volatile_odds = one_in(2) ? 0 : draw_odds();
	shape.variation_odds = draw_odds();
	shape.min_hold_odds = one_in(2) ? 0 : draw_odds();
	shape.largest_limit = 3;
	shape.oldest_retried = 4;
}

static void
draw_machines(void)
{
	static const int faults[FAULT_COUNT] = {
		[FAULT_CANCEL] = 40,	  [FAULT_TERMINATE] = 12,	[FAULT_CLIENT_GONE] = 6,
		[FAULT_KEEPER_ENDS] = 8,  [FAULT_KEEPER_ERROR] = 4, [FAULT_NO_SLOT] = 1,
		[FAULT_TABLE_LOCKED] = 2, [FAULT_INVALIDATION] = 2, [FAULT_STANDBY_LOST] = 4,
		[FAULT_ROWS_LOCKED] = 2,  [FAULT_DISK_FULL] = 2,	[FAULT_CLOCK_STEP] = 1,
		[FAULT_CRASH] = 1,		  [FAULT_FAILOVER] = 1};

	shape.standbys = below(MAX_STANDBYS + 1);
	shape.synchronous_standbys = shape.standbys > 0 ? (int) between(1, shape.standbys) : 0;
	shape.longest_flush = spread(10, MILLISECONDS(4));
	shape.longest_delay = spread(4, MILLISECONDS(1));
	shape.longest_turn = (int) spread(2, 100);
	shape.stall_odds = one_in(2) ? 0 : (int) spread(20, 2000);
	shape.longest_stall = spread(MILLISECONDS(10), SECONDS(5));

	draw_weights(shape.faults, faults, FAULT_COUNT, 3);
	shape.faults[FAULT_CANCEL] += one_in(2) ? 20 : 0;
	shape.faults[FAULT_NONE] = 4;
	shape.most_steps_between_faults = (int) spread(20, 2000);
	shape.longest_fault = spread(MILLISECONDS(10), SECONDS(shape.grace > 0 ? 20 : 4));

	/* Guarantee 2 survives the loss of confirmed commits only with a true clock and counter. */
	if (one_in(10))
	{
		shape.faults[one_in(2) ? FAULT_LAGGING_FAILOVER : FAULT_OLD_SNAPSHOT] = 2;
		shape.faults[FAULT_CLOCK_STEP] = shape.actions[ACTION_ADVANCE] = 0;
	}
}

/* Long queues, in which calls come and go while their retries stay. */
static void
favour_retries(void)
{
	shape.clients = (int) between(5, MAX_CLIENTS);
	shape.actions[ACTION_RETRY] += 16;
	shape.actions[ACTION_IS_HELD] += 8;
	shape.forms[FORM_ALL] += 16;
	shape.longest_pause = shape.shortest_ttl;
	shape.longest_wait = 4 * shape.longest_ttl;
	shape.faults[FAULT_CANCEL] += 20;
	shape.faults[FAULT_KEEPER_ENDS] += one_in(2) ? 10 : 0;
}

/* Retries with other names, of sets that are cancelled and that nobody else asks about. */
static void
favour_withdrawals(void)
{
	memset(shape.actions, 0, sizeof(shape.actions));
	shape.actions[ACTION_ACQUIRE] = shape.actions[ACTION_AUDIT] = 2;
	shape.actions[ACTION_RETRY] = 4;
	shape.actions[ACTION_RELEASE] = 3;
	shape.names = BUSY_NAMES;
	shape.forms[FORM_ALL] += 32;
	shape.variation_odds = 1;
	shape.longest_wait = shape.longest_flush;
	shape.longest_pause = shape.longest_flush / 8 + 1;
	shape.longest_flush = MILLISECONDS(4);
	shape.longest_delay = 10;
	shape.faults[FAULT_CANCEL] += 100;
	shape.most_steps_between_faults = 100;
}

/* Long faults, and clients that leave the keeper to notice them. */
static void
favour_outages(void)
{
	shape.standbys = shape.synchronous_standbys = 1;
	shape.longest_pause = SECONDS(8);
	shape.longest_fault = SECONDS(6);
	shape.faults[FAULT_STANDBY_LOST] += 8;
}

/* Grants that end while a commit is under way, with the next holder waiting. */
static void
favour_guards(void)
{
	shape.actions[ACTION_WORK] += 24;
	shape.actions[ACTION_FORCE] += 8;
	shape.actions[ACTION_ACQUIRE] += 16;
	shape.forms[one_in(2) ? FORM_ONCE : FORM_SHARED] += 32;
	shape.longest_pause = shape.longest_delay;
	shape.longest_turn = (int) between(2, 6);
	shape.longest_flush = Min(shape.longest_flush, 4 * shape.longest_delay);
}

/* Large calls take many steps. The leases outlast a session's wait for its backlog. */
static void
favour_bulk(void)
{
	shape.actions[ACTION_BULK] = 24;
	shape.clients = (int) between(1, 2);
	shape.calls = 20;
	shape.most_steps_between_faults *= 20;
	shape.stall_odds *= 20;
	shape.longest_pause = MILLISECONDS(10);
	shape.timeout_ms = 5000;
	shape.min_hold_odds = 0;
	shape.longest_wait = MILLISECONDS(1);
	shape.shortest_ttl = SECONDS(2);
	shape.longest_ttl = SECONDS(4);
}

/* More large calls at once than a batch may take, and small ones between them. */
static void
favour_large_calls(void)
{
	shape.actions[ACTION_LARGE] = 24;
	shape.actions[ACTION_RENEW] += 16;
	shape.actions[ACTION_AUDIT] = 0;
	shape.clients = MAX_CLIENTS;
	shape.calls = 60;
	shape.longest_pause = MILLISECONDS(10);
	shape.longest_delay = Min(shape.longest_delay, 50);
	shape.faults[FAULT_INVALIDATION] += 8;
	shape.most_steps_between_faults *= 20;
	shape.stall_odds *= 20;
}

static void
add_visits(void)
{
	shape.actions[ACTION_ENQUEUE] = (int) spread(8, 32);
	shape.actions[ACTION_CALL_AGAIN] = one_in(3) ? 0 : (int) spread(8, 64);
	shape.actions[ACTION_WITHDRAW] = one_in(3) ? 0 : (int) spread(2, 32);
	shape.oldest_retried = (int) spread(2, 16);
	shape.most_requests = (int) spread(1, MAX_REQUESTS);
	shape.newcomer_odds = (int) spread(2, 8);
	shape.last_try_odds = one_in(2) ? 0 : (int) spread(3, 16);
	shape.sleep_odds = draw_odds();
	shape.max_blocked_calls = one_in(2) ? MAX_CLIENTS : below(3);
	shape.padding_odds = one_in(24) ? 8 : 0;
	shape.calls = Min(shape.calls, shape.padding_odds > 0 ? 40 : 150);
}

/* Waits, pauses and leases that are as long as a place, or even as the refusal of a late call. */
static void
favour_long_waits(void)
{
	shape.longest_pause = spread(MILLISECONDS(500), SECONDS(30));
	shape.shortest_ttl = spread(MILLISECONDS(500), SECONDS(8));
	shape.longest_ttl = shape.shortest_ttl * spread(1, 4);
	shape.longest_wait = SECONDS(7);
	shape.timeout_ms = (int) between(2000, 5000);
	shape.longest_fault = SECONDS(6);
	shape.faults[FAULT_TABLE_LOCKED] += one_in(3) ? 4 : 0;
	shape.actions[ACTION_AUDIT] += 4;
	shape.most_steps_between_faults *= 10;
	shape.stall_odds *= 10;
}

/* Visits that sleep on one window, while a request of another is withdrawn. */
static void
favour_split_sleepers(void)
{
	favour_long_waits();
	memset(shape.actions, 0, sizeof(shape.actions));
	shape.actions[ACTION_ENQUEUE] = shape.actions[ACTION_WITHDRAW] = 1;
	shape.clients = shape.most_requests = shape.oldest_retried = MAX_REQUESTS;
	shape.calls = 20;
	shape.max_blocked_calls = MAX_CLIENTS;
	shape.newcomer_odds = shape.sleep_odds = 1;
	shape.last_try_odds = 0;
	shape.padding_odds = 2;
	shape.longest_pause = MILLISECONDS(500);
}

/* One id for sets that overlap, in visits that are often cancelled. */
static void
favour_overlaps(void)
{
	favour_withdrawals();
	shape.actions[ACTION_ENQUEUE] = 12;
	shape.actions[ACTION_WITHDRAW] = below(3) * 2;
	shape.actions[ACTION_RELEASE] = 8;
	shape.oldest_retried = (int) between(1, 3);
	shape.most_requests = MAX_REQUESTS;
	shape.forms[FORM_ANY] += 8;
	shape.faults[FAULT_CANCEL] = (int) spread(10, 200);
}

/* Visits of which one request needs no standby, while another waits for one in vain. */
static void
favour_mixed_fates(void)
{
	shape.standbys = shape.synchronous_standbys = 1;
	shape.names = BUSY_NAMES;
	shape.forms[FORM_ONE] += 32;
	shape.volatile_odds = 2;
	shape.most_requests = MAX_REQUESTS;
	shape.timeout_ms = (int) spread(10, 40);
	shape.longest_fault = MILLISECONDS(100);
	shape.faults[FAULT_STANDBY_LOST] += 40;
	shape.shortest_ttl = shape.longest_ttl = MILLISECONDS(200);
	shape.longest_pause = MILLISECONDS(10);
	shape.newcomer_odds = shape.last_try_odds = 1;
	memset(shape.actions, 0, sizeof(shape.actions));
	shape.actions[ACTION_ENQUEUE] = shape.actions[ACTION_RELEASE] = 2;
	shape.actions[ACTION_AUDIT] = 1;
}

/* A grant that one batch takes back and gives again, while a renewal of it awaits the quorum. */
static void
favour_second_claims(void)
{
	memset(shape.actions, 0, sizeof(shape.actions));
	memset(shape.forms, 0, sizeof(shape.forms));
	memset(shape.faults, 0, sizeof(shape.faults));
	shape.actions[ACTION_ENQUEUE] = shape.actions[ACTION_CALL_AGAIN] = 4;
	shape.actions[ACTION_RENEW] = 8;
	shape.forms[FORM_SHARED] = shape.names = shape.oldest_retried = shape.variation_odds = 1;
	shape.clients = (int) between(3, MAX_CLIENTS);
	shape.standbys = shape.synchronous_standbys = 1;
	shape.shortest_ttl = MILLISECONDS(10);
	shape.longest_ttl = MILLISECONDS(160);
	shape.longest_pause = shape.longest_delay = 10;
	shape.timeout_ms = 5000;
	shape.standby_lag = MILLISECONDS(2);
	shape.longest_flush = MILLISECONDS(1);
	shape.largest_limit = 0;
	shape.newcomer_odds = 2;
	shape.most_requests = 1;
	shape.faults[FAULT_CANCEL] = 8;
	shape.most_steps_between_faults = (int) spread(20, 100);
}

/* One request that waits twice, with a count and without. */
static void
favour_two_kinds(void)
{
	favour_retries();
	memset(shape.forms, 0, sizeof(shape.forms));
	shape.forms[FORM_ANY] = shape.names = shape.variation_odds = 1;
	shape.actions[ACTION_RELEASE] += 16;
	shape.actions[ACTION_ACQUIRE] = 8;
	shape.actions[ACTION_WITHDRAW] = shape.actions[ACTION_CALL_AGAIN] = 0;
	shape.newcomer_odds = 0;
	shape.most_requests = 1;
	shape.oldest_retried = 2;
}

static void
favour_some_visits(void)
{
	if (shape_has_bulk())
		return;
	if (one_in(3))
		favour_long_waits();
	else if (one_in(3))
		favour_overlaps();
	else if (one_in(8))
		favour_mixed_fates();
	else if (one_in(4))
		favour_second_claims();
	else if (one_in(16))
		favour_split_sleepers();
	else if (one_in(8))
		favour_two_kinds();
}

/* Repeats of a part of a set, while the set awaits the quorum and may be cancelled. */
static void
favour_partial_repeats(void)
{
	favour_withdrawals();
	memset(shape.forms, 0, sizeof(shape.forms));
	shape.forms[FORM_ALL] = shape.oldest_retried = 1;
	shape.clients = (int) between(3, MAX_CLIENTS);
	shape.actions[ACTION_RETRY] = 12;
	shape.standbys = shape.synchronous_standbys = 1;
	shape.standby_lag = MILLISECONDS(2);
	shape.shortest_ttl = shape.longest_ttl = SECONDS(1);
	shape.faults[FAULT_CANCEL] = 400;
}

/* A holder whose work calls complete after a restart, before any renewal. */
static void
favour_late_renewals(void)
{
	shape.grace = SECONDS(30);
	memset(shape.actions, 0, sizeof(shape.actions));
	memset(shape.faults, 0, sizeof(shape.faults));
	shape.actions[ACTION_ACQUIRE] = shape.actions[ACTION_WORK] = 4;
	shape.longest_fault = SECONDS(20);
	shape.longest_pause = shape.longest_ttl;
	shape.faults[FAULT_CRASH] = 1;
	shape.faults[FAULT_INVALIDATION] = 4;
	shape.most_steps_between_faults = 200;
	shape.calls = 40;
}

/* A forced release that is the first to meet a lease with grace that has run out. */
static void
favour_forced_ends(void)
{
	favour_late_renewals();
	memset(shape.faults, 0, sizeof(shape.faults));
	shape.faults[FAULT_NONE] = 1;
	shape.actions[ACTION_WORK] = 0;
	shape.actions[ACTION_FORCE] = 4;
	shape.shortest_ttl = shape.longest_ttl = MILLISECONDS(20);
	shape.longest_pause = MILLISECONDS(800);
	shape.longest_wait = MILLISECONDS(1);
	shape.standbys = shape.synchronous_standbys = 1;
}

/* A clock that is set between a restart and the first batch. */
static void
favour_clock_steps(void)
{
	favour_late_renewals();
	shape.actions[ACTION_WORK] = shape.faults[FAULT_INVALIDATION] = 0;
	shape.faults[FAULT_CLOCK_STEP] = 24;
	shape.most_steps_between_faults = 20;
	shape.longest_fault = SECONDS(6);
	shape.calls = 20;
}

/* Wrappers that finish or fail a run, around work that may complete it and roll back. */
static void
add_wrappers(void)
{
	shape.forms[FORM_ONCE] += 32;
	shape.actions[ACTION_FINISH] = (int) spread(2, 16);
	shape.actions[ACTION_WORK] += (int) spread(1, 16);
	shape.failure_odds = 2;
	shape.rollback_odds = draw_odds();
	if (!shape_has_visits() && !shape_has_large_calls() && one_in(8))
		favour_late_renewals();
}

static void
await_sessions(void)
{
	TimestampTz deadline = present + TIME_TO_SETTLE;

	while (count_processes(PROCESS_BACKEND) > 0)
	{
		check(present < deadline, LIVENESS, "a call never returns");
		sleep_on(&sessions_changed, deadline);
	}
}

static int
shared_blocks_at_rest(void)
{
	start_auditor();
	await_sessions();
	sleep_for(SECONDS(1));
	return shared_blocks_in_use();
}

static void
direct(void)
{
	int blocks;

	database_create();
	wal_start();
	server_start();
	note_trouble(TROUBLE_RESTART, present, present);
	(void) spawn(PROCESS_OUTSIDE, "faults", inject_faults);
	while (calls_made < shape.calls && present < START_OF_RUN + LONGEST_RUN)
	{
		while (server_is_up && count_processes(PROCESS_BACKEND) < shape.clients)
			start_client();
		sleep_on(&sessions_changed, START_OF_RUN + LONGEST_RUN);
	}

	trace("the faults stop");
	stop_clients();
	stop_faults();
	await_sessions();
	blocks = shared_blocks_at_rest();

	/* Places lapse first, and the refusals that follow a withdraw later. */
	if (shape_has_visits())
	{
		sleep_for(PLACE_LIFE);
		blocks = shared_blocks_at_rest();
	}
	if (shape.actions[ACTION_WITHDRAW] > 0)
	{
		sleep_for(REFUSAL_LIFE - PLACE_LIFE);
		blocks = shared_blocks_at_rest();
	}
	check_grace();

	/* A server that has just started shows how much shared memory is needed for good. */
	if (blocks > 0)
	{
		server_stop(wal_end());
		server_start();
		blocks -= shared_blocks_at_rest();
	}
	check(blocks <= 0, NO_LEAK, "%d blocks of shared memory are left over", blocks);
}

int
run_seed(long seed)
{
	pg_prng_seed(&generator, seed);
	draw_clients();
	draw_machines();
	if (shape.grace > 0 && one_in(3))
		favour_outages();
	else if (one_in(5))
		favour_retries();
	else if (one_in(6))
		favour_guards();
	else if (one_in(20))
		favour_bulk();
	else if (one_in(6))
		favour_withdrawals();
	else if (one_in(60))
		favour_large_calls();
	if (one_in(3))
	{
		add_visits();
		favour_some_visits();
	}
	if (seed % SEEDS_PER_PARTIAL_RUN == 0 && !shape_has_visits() && !shape_has_large_calls())
		favour_partial_repeats();
	else if (seed % SEEDS_PER_WRAPPER_RUN == 0)
		add_wrappers();
	else if ((seed + 1) % SEEDS_PER_GRACE_RUN == 0 && !shape_has_visits() &&
			 !shape_has_large_calls())
		(one_in(2) ? favour_forced_ends : favour_clock_steps)();
	run_processes(direct);
	return calls_made;
}
