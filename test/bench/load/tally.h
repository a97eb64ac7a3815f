/* Counts and latencies of finished operations, in fixed space however long the run. */
#ifndef LOAD_TALLY_H
#define LOAD_TALLY_H

#include <stdbool.h>
#include <stdint.h>

#define TALLY_BUCKETS 2400

typedef struct Tally
{
	int64_t counted; /* the operations that make the rate */
	int64_t timed;	 /* all operations */
	double worst;
	int64_t buckets[TALLY_BUCKETS];
} Tally;

extern void tally_add(Tally *tally, double latency, bool counts);
extern void tally_merge(Tally *sum, const Tally *part);

/* One line: the operations counted, the seconds, then the median, p99 and worst latency. */
extern void tally_print(const Tally *tally, double seconds);

#endif
