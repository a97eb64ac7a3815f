/* Durations as people write them.  Integers only: 0.1s is not a binary fraction. */
#include "cli/common/duration.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/system.h"

#define DIGITS "0123456789"

typedef struct Unit
{
	const char *suffix;
	Millis length;
} Unit;

static const Unit units[] = {
	{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}, {"", 1000},
};

static const Unit *
find_unit(const char *suffix)
{
	for (size_t i = 0; i < COUNT_OF(units); i++)
		if (strcmp(suffix, units[i].suffix) == 0)
			return &units[i];
	return NULL;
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

const char *
duration_parse(const char *text, Millis *duration)
{
	size_t whole_digits = strspn(text, DIGITS);
	const char *fraction = text + whole_digits + (text[whole_digits] == '.');
	size_t fraction_digits = strspn(fraction, DIGITS);
	const Unit *unit = find_unit(fraction + fraction_digits);
	Millis total;

	if (unit == NULL || whole_digits + fraction_digits == 0)
		return "write a number and one unit, such as 500ms, 10s, 5m, 2h or 1d";
	if (!scale_fraction(fraction, fraction_digits, unit->length, &total))
		return "it must be a whole number of milliseconds";
	total += scale_whole(text, whole_digits, unit->length);
	if (total > DURATION_MAX)
		return "the limit is 31d";
	*duration = total;
	return NULL;
}

DurationText
duration_format(Millis duration)
{
	const Unit *unit = duration == 0 ? find_unit("s") : units;
	DurationText formatted;

	while (duration % unit->length != 0)
		unit++;
	snprintf(formatted.text, sizeof(formatted.text), "%" PRId64 "%s", duration / unit->length,
			 unit->suffix);
	return formatted;
}
