/* The keys that --once-per makes from the clock. */
#ifndef LOCKFENCE_CLI_RUN_PERIOD_H
#define LOCKFENCE_CLI_RUN_PERIOD_H

#include <stdbool.h>
#include <time.h>

typedef struct PeriodKey
{
	char text[32];
} PeriodKey;

/* The key of the minute, hour, day, week or month that now is in.  False for any other word. */
extern bool period_key(const char *period, time_t now, PeriodKey *key);

#endif
