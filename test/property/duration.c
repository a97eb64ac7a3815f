/*
 * Properties of the client's duration parser, against a model that uses a
 * regular expression for the syntax and wide integers for the value.
 *
 * Links: src/cli/common/duration.o
 */
#include <inttypes.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/common/duration.h"
#include "cli/common/system.h"

#define ROUNDS 100000
#define REFUSED (-1)

#define NUMBER "([0-9]+\\.?[0-9]*|\\.[0-9]+)"
#define GAP "[ \t\r\n]*"

static const char *const suffixes[] = {"", "ms", "s", "m", "h", "d"};
static const Millis lengths[] = {1000, 1, 1000, 60000, 3600000, 86400000};

static unsigned short random_state[3];
static regex_t syntax;
static regex_t term;

/* The input under test, which a failure prints. */
static char text[128];

static int64_t
random_below(int64_t bound)
{
	return (int64_t) (erand48(random_state) * (double) bound);
}

static void
append_random(const char *alphabet, int64_t count)
{
	size_t end = strlen(text);

	while (count-- > 0)
		text[end++] = alphabet[random_below((int64_t) strlen(alphabet))];
	text[end] = '\0';
}

static void
append(const char *more)
{
	size_t end = strlen(text);

	snprintf(text + end, sizeof(text) - end, "%s", more);
}

/* A refusal must leave the result alone, which this would show. */
static Millis
parsed(void)
{
	Millis value = REFUSED;
	const char *problem = duration_parse(text, &value);

	return (problem != NULL) == (value == REFUSED) ? value : INT64_MIN;
}

/* Good for up to 28 digits. */
static Millis
modelled_term(const char *number, Millis unit)
{
	__int128 numerator = 0;
	__int128 denominator = 1;
	bool in_fraction = false;

	for (const char *at = number; *at == '.' || (*at >= '0' && *at <= '9'); at++)
	{
		if (*at != '.')
			numerator = numerator * 10 + (*at - '0');
		denominator *= in_fraction ? 10 : 1;
		in_fraction |= *at == '.';
	}
	numerator *= unit;
	if (numerator % denominator != 0 || numerator / denominator > DURATION_MAX)
		return DURATION_MAX + 1;
	return (Millis) (numerator / denominator);
}

/* For texts whose units are among the suffixes. */
static Millis
modelled(void)
{
	Millis total = 0;
	regmatch_t parts[3];

	if (regexec(&syntax, text, 0, NULL, 0) != 0)
		return REFUSED;
	for (const char *at = text; regexec(&term, at, 3, parts, 0) == 0; at += parts[0].rm_eo)
	{
		size_t length = (size_t) (parts[2].rm_eo - parts[2].rm_so);

		for (size_t unit = 0; unit < COUNT_OF(suffixes); unit++)
			if (strlen(suffixes[unit]) == length &&
				strncasecmp(at + parts[2].rm_so, suffixes[unit], length) == 0)
				total += modelled_term(at + parts[1].rm_so, lengths[unit]);
	}
	return total > DURATION_MAX ? REFUSED : total;
}

static bool
formatted_reads_back(void)
{
	Millis unit = lengths[random_below(COUNT_OF(lengths))];
	Millis duration = random_below(DURATION_MAX / unit + 1) * unit;

	append(duration_format(duration).text);
	return parsed() == duration;
}

static bool
numbers_agree_with_model(void)
{
	append_random("0000123456789", random_below(8));
	if (random_below(2))
	{
		append(".");
		append_random("00000255791", random_below(12));
	}
	append(suffixes[random_below(COUNT_OF(suffixes))]);
	return parsed() == modelled();
}

static bool
noise_agrees_with_model(void)
{
	append_random("0011559..mmsshdSMe+-, \t\nx\xff", random_below(9));
	return parsed() == modelled();
}

static bool
limit_is_exact(void)
{
	int64_t unit = random_below(COUNT_OF(suffixes));
	int64_t count = DURATION_MAX / lengths[unit] + random_below(5) - 2;
	Millis duration = count * lengths[unit];

	snprintf(text, sizeof(text), "%" PRId64 "%s", count, suffixes[unit]);
	return parsed() == (duration <= DURATION_MAX ? duration : REFUSED);
}

static bool
huge_numbers_never_wrap(void)
{
	append_random("123456789", 1);
	append_random("0123456789", 10 + random_below(90));
	append(suffixes[random_below(COUNT_OF(suffixes))]);
	return parsed() == REFUSED;
}

static bool
padding_changes_nothing(void)
{
	append_random("0", random_below(50));
	append("1.5");
	append_random("0", random_below(50));
	append("h");
	return parsed() == 5400000;
}

static bool
spellings_mean_the_same(void)
{
	static const struct
	{
		const char *text;
		Millis value;
	} cases[] = {
		{"1h30m", 5400000},
		{"1H 30M", 5400000},
		{"1 hour 30 mins", 5400000},
		{"1.5hr", 5400000},
		{"5min", 300000},
		{"10 s", 10000},
		{" 10\r\n", 10000},
		{"2 Minutes", 120000},
		{"1 sec 5 msec", 1005},
		{"250 milliseconds", 250},
		{"4 weeks 3 days", DURATION_MAX},
		{"4w 3d 1ms", REFUSED},
		{"1h30", REFUSED},
		{"1 30s", REFUSED},
		{"1 month", REFUSED},
		{"1 minut", REFUSED},
		{"min", REFUSED},
		{" ", REFUSED},
	};
	int64_t which = random_below(COUNT_OF(cases));

	append(cases[which].text);
	return parsed() == cases[which].value;
}

static const struct
{
	const char *name;
	bool (*holds)(void);
} properties[] = {
	{"a formatted duration reads back", formatted_reads_back},
	{"numbers are read exactly, or refused", numbers_agree_with_model},
	{"nothing outside the syntax is accepted", noise_agrees_with_model},
	{"31 days is the limit in every unit", limit_is_exact},
	{"huge numbers never wrap around", huge_numbers_never_wrap},
	{"leading and trailing zeros change nothing", padding_changes_nothing},
	{"the spellings of systemd and PostgreSQL mean the same", spellings_mean_the_same},
};

int
main(void)
{
	const char *given = getenv("LOCKFENCE_SEED");
	uint64_t seed = given != NULL ? strtoull(given, NULL, 10) : 1;
	bool all_hold = true;

	for (int i = 0; i < 3; i++)
		random_state[i] = (unsigned short) (seed >> (16 * i));
	if (regcomp(&syntax, "^" GAP "(" NUMBER GAP "|(" NUMBER GAP "(ms|s|m|h|d)" GAP ")+)$",
				REG_EXTENDED | REG_ICASE | REG_NOSUB) ||
		regcomp(&term, NUMBER GAP "([a-z]*)", REG_EXTENDED | REG_ICASE))
		return EXIT_FAILURE;

	printf("1..%zu\n# LOCKFENCE_SEED=%" PRIu64 "\n", COUNT_OF(properties), seed);
	for (size_t i = 0; i < COUNT_OF(properties); i++)
	{
		bool holds = true;

		for (int round = 0; holds && round < ROUNDS; round++)
		{
			text[0] = '\0';
			holds = properties[i].holds();
		}
		printf("%sok %zu - %s\n", holds ? "" : "not ", i + 1, properties[i].name);
		if (!holds)
			printf("# \"%s\" gave %" PRId64 "\n", text, parsed());
		all_hold &= holds;
	}
	regfree(&syntax);
	regfree(&term);
	return all_hold ? EXIT_SUCCESS : EXIT_FAILURE;
}
