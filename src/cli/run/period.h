/* The keys that --once-per makes from the clock. */
#ifndef LOCKFENCE_CLI_RUN_PERIOD_H
#define LOCKFENCE_CLI_RUN_PERIOD_H

#include <stdbool.h>
#include <time.h>

typedef struct PeriodKey
{
	char text[32];
} PeriodKey;

typedef struct Period Period;

/* A minute, hour, day, week or month.  NULL for any other word. */
extern const Period *period_named(const char *name);

/* Whether it is made of whole days, and so can begin at a time of day. */
extern bool period_is_of_days(const Period *period);

/* The key of the period that now is in.  Days begin this many minutes after local midnight. */
extern PeriodKey period_key(const Period *period, int day_start, time_t now);

#endif
