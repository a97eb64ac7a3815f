/*
 * run.h
 *		One run, and the shape that its seed gives it.
 */
#ifndef SIMULATOR_RUN_H
#define SIMULATOR_RUN_H

#include "test/simulator/clients/clients.h"
#include "test/simulator/world/faults.h"

/* Durations are in microseconds. Odds of n mean one time in n, and odds of 0 never. */
typedef struct Shape
{
	/* The clients. */
	int clients;
	int names;
	int calls;
	int actions[ACTION_COUNT]; /* weights */
	int forms[FORM_COUNT];	   /* weights */
	int64 longest_pause;
	int64 shortest_ttl;
	int64 longest_ttl;
	int64 longest_wait;
	int64 grace;
	int timeout_ms;
	int evict_after_ms;
	int ephemeral_odds;
	int volatile_odds;	/* of durable => false */
	int variation_odds; /* that a retry changes one of its arguments */
	int min_hold_odds;
	int failure_odds;
	int rollback_odds;
	int largest_limit;	/* of max_holders, which may also be absent */
	int oldest_retried; /* of the attempts, counting from the newest */
	int most_requests;	/* in a visit */
	int newcomer_odds;	/* that a request of enqueue is new */
	int last_try_odds;
	int padding_odds;
	int sleep_odds; /* that an enqueue has a wait */
	int max_blocked_calls;

	/* The machines. */
	int standbys;
	int synchronous_standbys;
	int64 longest_flush;
	int64 standby_lag; /* each way */
	int64 longest_delay;
	int longest_turn; /* in steps */
	int stall_odds;	  /* at the end of a turn */
	int64 longest_stall;

	int faults[FAULT_COUNT]; /* weights */
	int most_steps_between_faults;
	int64 longest_fault;
} Shape;

extern Shape shape;

static inline bool
shape_has_bulk(void)
{
	return shape.actions[ACTION_BULK] > 0 || shape.actions[ACTION_LARGE] > 0;
}

/* Small calls may overtake large ones that the keeper has yet to collect. */
static inline bool
shape_has_large_calls(void)
{
	return shape_has_bulk() || shape.padding_odds > 0;
}

static inline bool
shape_has_visits(void)
{
	return shape.actions[ACTION_ENQUEUE] > 0;
}

/* Returns the number of calls that were made. */
extern int run_seed(long seed);

#endif
