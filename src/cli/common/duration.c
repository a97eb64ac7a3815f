/* Durations as people write them.  Integers only: 0.1s is not a binary fraction. */
#include "cli/common/duration.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "cli/common/system.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SPACES " \t\r\n"
#define SECOND 1000

typedef struct Unit
{
	Millis length;
	const char *names[6];
} Unit;

/* Longest first.  Months and years have no fixed length, so M is a minute, as in PostgreSQL. */
static const Unit units[] = {
	{604800000, {"w", "week", "weeks"}},
	{86400000, {"d", "day", "days"}},
	{3600000, {"h", "hr", "hrs", "hour", "hours"}},
	{60000, {"m", "min", "mins", "minute", "minutes"}},
	{SECOND, {"s", "sec", "secs", "second", "seconds"}},
	{1, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
};

/* Returns 0 if there is none of that name. */
static Millis
unit_length(const char *word, size_t length)
{
	for (size_t i = 0; i < COUNT_OF(units); i++)
		for (const char *const *name = units[i].names; *name != NULL; name++)
			if (strlen(*name) == length && strncasecmp(*name, word, length) == 0)
				return units[i].length;
	return 0;
}

static const char *
skip_spaces(const char *text)
{
	return text + strspn(text, SPACES);
}

/* Stops once past the limit, long before an overflow. */
static Millis
scale_whole(const char *digits, size_t count, Millis unit)
{
	Millis sum = 0;

	for (size_t i = 0; i < count && sum <= DURATION_MAX; i++)
		sum = sum * 10 + (digits[i] - '0') * unit;
	return sum;
}

/* Long multiplication from the last digit.  False if part of a millisecond is left over. */
static bool
scale_fraction(const char *digits, size_t count, Millis unit, Millis *scaled)
{
	*scaled = 0;
	while (count-- > 0)
	{
		*scaled += (digits[count] - '0') * unit;
		if (*scaled % 10 != 0)
			return false;
		*scaled /= 10;
	}
	return true;
}

/* Adds the number and unit at *text to *total, and moves past them. */
static const char *
add_term(const char **text, bool is_first, Millis *total)
{
	const char *whole = *text;
	size_t whole_digits = strspn(whole, DIGITS);
	const char *fraction = whole + whole_digits + (whole[whole_digits] == '.');
	size_t fraction_digits = strspn(fraction, DIGITS);
	const char *word = skip_spaces(fraction + fraction_digits);
	size_t letters = strspn(word, LETTERS);
	Millis unit = is_first && *word == '\0' ? SECOND : unit_length(word, letters);
	Millis part;

	if (unit == 0 || whole_digits + fraction_digits == 0)
		return "write numbers, each with its unit (ms, s, min, h, d or w), such as 10s or 1h30m";
	if (!scale_fraction(fraction, fraction_digits, unit, &part))
		return "it must be a whole number of milliseconds";
	*total += part + scale_whole(whole, whole_digits, unit);
	*text = skip_spaces(word + letters);
	return *total > DURATION_MAX ? "the limit is 31d" : NULL;
}

const char *
duration_parse(const char *text, Millis *duration)
{
	Millis total = 0;
	const char *problem;

	text = skip_spaces(text);
	problem = add_term(&text, true, &total);
	while (problem == NULL && *text != '\0')
		problem = add_term(&text, false, &total);
	if (problem == NULL)
		*duration = total;
	return problem;
}

DurationText
duration_format(Millis duration)
{
	const Unit *unit = &units[1]; /* days, not weeks */
	DurationText formatted = {"0s"};

	while (duration % unit->length != 0)
		unit++;
	if (duration != 0)
		snprintf(formatted.text, sizeof(formatted.text), "%" PRId64 "%s", duration / unit->length,
				 unit->names[0]);
	return formatted;
}
