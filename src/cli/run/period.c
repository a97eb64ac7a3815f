/*
 * The keys that --once-per makes from the clock.
 *
 * Databases store them, and machines with different releases must agree on
 * them, so these formats never change.  No two periods have a key in common.
 */
#include "cli/run/period.h"

#include <strings.h>

#include "cli/common/system.h"

static const struct
{
	const char *name;
	const char *format;
	int seconds; /* 0 if it is a matter of the calendar */
} periods[] = {
	{"minute", "%Y-%m-%dT%H:%M:%SZ", 60},
	{"hour", "%Y-%m-%dT%H:%MZ", 3600},
	{"day", "%Y-%m-%d", 0},
	{"week", "%G-W%V", 0},
	{"month", "%Y-%m", 0},
};

bool
period_key(const char *period, time_t now, PeriodKey *key)
{
	struct tm date;

	tzset();
	localtime_r(&now, &date);
	for (size_t i = 0; i < COUNT_OF(periods); i++)
	{
		if (strcasecmp(period, periods[i].name) != 0)
			continue;

		/* It begins by the local clock, but is named in UTC, which repeats no hour. */
		if (periods[i].seconds > 0)
		{
			time_t start = now - (date.tm_min * 60 + date.tm_sec) % periods[i].seconds;

			gmtime_r(&start, &date);
		}
		return strftime(key->text, sizeof(key->text), periods[i].format, &date) > 0;
	}
	return false;
}
