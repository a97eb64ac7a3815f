/* A latency histogram whose buckets start at a microsecond and grow by 1%. */
#include "tally.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define SHORTEST 1e-6
#define GROWTH 1.01

void
tally_add(Tally *tally, double latency, bool counts)
{
	double bucket = log(fmax(latency / SHORTEST, 1)) / log(GROWTH);

	tally->buckets[lround(fmin(bucket, TALLY_BUCKETS - 1))]++;
	tally->worst = fmax(tally->worst, latency);
	tally->timed++;
	if (counts)
		tally->counted++;
}

void
tally_merge(Tally *sum, const Tally *part)
{
	for (int i = 0; i < TALLY_BUCKETS; i++)
		sum->buckets[i] += part->buckets[i];
	sum->worst = fmax(sum->worst, part->worst);
	sum->timed += part->timed;
	sum->counted += part->counted;
}

static double
percentile(const Tally *tally, int percent)
{
	int64_t seen = 0;

	for (int i = 0; i < TALLY_BUCKETS; i++)
	{
		seen += tally->buckets[i];
		if (seen * 100 >= tally->timed * percent)
			return fmin(SHORTEST * pow(GROWTH, i), tally->worst);
	}
	return tally->worst;
}

void
tally_print(const Tally *tally, double seconds)
{
	printf("%" PRId64 " %g %g %g %g\n", tally->counted, seconds, percentile(tally, 50),
		   percentile(tally, 99), tally->worst);
}
