/*
 * random.h
 *		The run's only source of chance.
 */
#ifndef SIMULATOR_RANDOM_H
#define SIMULATOR_RANDOM_H

#include "common/pg_prng.h"
#include "port/pg_bitutils.h"

extern pg_prng_state generator;

static inline uint64
rotate_left(uint64 bits, int count)
{
	return bits << count | bits >> (64 - count);
}

/* This is pg_prng_uint64, xoroshiro128**, where the compiler can inline it. */
static inline uint64
random_bits(void)
{
	uint64 first = generator.s0;
	uint64 both = generator.s1 ^ first;

	generator.s0 = rotate_left(first, 24) ^ both ^ both << 16;
	generator.s1 = rotate_left(both, 37);
	return rotate_left(first * 5, 7) * 9;
}

static inline int64
between(int64 low, int64 high)
{
	return low + (int64) (random_bits() % (uint64) (high - low + 1));
}

static inline int
below(int limit)
{
	return (int) between(0, limit - 1);
}

/* Never, for 0. */
static inline bool
one_in(int count)
{
	return count > 0 && below(count) == 0;
}

/* Each order of magnitude is about as likely as any other. Both bounds are positive. */
static inline int64
spread(int64 low, int64 high)
{
	int64 floor = low << between(0, pg_leftmost_one_pos64(high / low));

	return between(floor, Min(2 * floor, high));
}

/* An index into the weights, of which one at least is positive. */
static inline int
weighted(const int *weights, int count)
{
	int left = 0;
	int chosen = 0;

	for (int i = 0; i < count; i++)
		left += weights[i];
	for (left = below(left); left >= weights[chosen]; chosen++)
		left -= weights[chosen];
	return chosen;
}

#endif
