/* Durations as people write them: 500ms, 1.5m, 1h30m, "2 minutes", or a bare number of seconds. */
#ifndef LOCKFENCE_CLI_DURATION_H
#define LOCKFENCE_CLI_DURATION_H

#include <stdbool.h>

#include "cli/common/clock.h"

/* The longest lease or wait that the server accepts. */
#define DURATION_MAX (INT64_C(31) * 24 * 60 * 60 * 1000)

typedef struct DurationText
{
	char text[24];
} DurationText;

/*
 * Reads a duration from 0 to DURATION_MAX, exactly.  Returns NULL, or a phrase
 * that says what is wrong, and then leaves *duration alone.
 */
extern const char *duration_parse(const char *text, Millis *duration);

/* In the largest unit that is exact.  PostgreSQL reads the result as the same interval. */
extern DurationText duration_format(Millis duration);

#endif
