/*
 * The keys that --once-per makes from the clock.
 *
 * Databases store them, and machines with different releases must agree on
 * them, so these formats never change.  No two periods have a key in common.
 */
#include "cli/run/period.h"

#include <strings.h>

#include "cli/common/system.h"

/* A scheduler that fires a moment early, or whose clock is ahead, means the period to come. */
#define EARLY_SECONDS 10

/* No change to or from daylight saving repeats more than this. */
#define LONGEST_REPEAT_SECONDS 10800

struct Period
{
	const char *name;
	const char *format;
	int seconds; /* 0 if it is a matter of the calendar */
};

static const Period periods[] = {
	{"minute", "%Y-%m-%dT%H:%M:%SZ", 60},
	{"hour", "%Y-%m-%dT%H:%MZ", 3600},
	{"day", "%Y-%m-%d", 0},
	{"week", "%G-W%V", 0},
	{"month", "%Y-%m", 0},
};

const Period *
period_named(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(periods); i++)
		if (strcasecmp(name, periods[i].name) == 0)
			return &periods[i];
	return NULL;
}

bool
period_is_of_days(const Period *period)
{
	return period->seconds == 0;
}

/* It begins by the local clock, but is named in UTC, which repeats no hour. */
static time_t
start_in_utc(const Period *period, time_t now)
{
	struct tm local;

	localtime_r(&now, &local);
	return now - (local.tm_min * 60 + local.tm_sec) % period->seconds;
}

/*
 * The latest time that the local clock has shown, as if it were UTC.  A day that
 * has begun does not end because the clocks are put back to before its start.
 */
static time_t
latest_local_time(time_t now)
{
	time_t latest = 0;

	for (time_t then = now - LONGEST_REPEAT_SECONDS; then <= now; then += 60)
	{
		struct tm local;

		localtime_r(&then, &local);
		if (then + local.tm_gmtoff > latest)
			latest = then + local.tm_gmtoff;
	}
	return latest;
}

PeriodKey
period_key(const Period *period, int day_start, time_t now)
{
	PeriodKey key;
	struct tm date;
	time_t named;

	tzset();
	now += EARLY_SECONDS;
	named = period_is_of_days(period) ? latest_local_time(now) - (time_t) day_start * 60
									  : start_in_utc(period, now);
	gmtime_r(&named, &date);
	strftime(key.text, sizeof(key.text), period->format, &date);
	return key;
}
