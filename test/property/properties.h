/*
 * properties.h
 *		Plays random histories, counts the checks of each property, and prints TAP.
 */
#ifndef LOCKFENCE_TEST_PROPERTIES_H
#define LOCKFENCE_TEST_PROPERTIES_H

#include "common/pg_prng.h"

#define HISTORIES 2000
#define DEFAULT_SEED 1
#define MAX_PROPERTIES 16

static pg_prng_state prng;
static int history_number;
static int checks[MAX_PROPERTIES];
static int failures[MAX_PROPERTIES];

static void
check(int property, bool holds)
{
	checks[property]++;
	if (!holds && failures[property]++ == 0)
		printf("# property %d is first broken in history %d\n", property + 1, history_number);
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

/* Returns the exit status. A property that was never checked fails. */
static int
check_properties(const char *const *names, int count, void (*play_history)(void))
{
	const char *chosen_seed = getenv("LOCKFENCE_SEED");
	unsigned long long seed = chosen_seed ? strtoull(chosen_seed, NULL, 10) : DEFAULT_SEED;
	bool all_hold = true;

	printf("1..%d\n# LOCKFENCE_SEED=%llu\n", count, seed);
	pg_prng_seed(&prng, seed);
	for (history_number = 0; history_number < HISTORIES; history_number++)
		play_history();

	for (int property = 0; property < count; property++)
	{
		bool holds = checks[property] > 0 && failures[property] == 0;

		printf("%s %d - %s (%d checks)\n", holds ? "ok" : "not ok", property + 1, names[property],
			   checks[property]);
		all_hold &= holds;
	}
	return all_hold ? EXIT_SUCCESS : EXIT_FAILURE;
}

#endif
