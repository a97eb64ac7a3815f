/*
 * arguments.c
 *		Checks of what callers pass in.
 */
#include "postgres.h"

#include <math.h>

#include "common/int.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "common/monotonic.h"

#define MAX_PERIOD_YEARS 100

Datum
lf_required_arg(FunctionCallInfo fcinfo, int position, const char *label)
{
	if (PG_ARGISNULL(position))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be null", label));
	return PG_GETARG_DATUM(position);
}

void
lf_check_length(size_t bytes, const char *label, size_t max_bytes)
{
	if (bytes < 1 || bytes > max_bytes)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be 1 to %zu bytes long", label, max_bytes),
				errdetail("It has %zu bytes.", bytes));
}

void
lf_check_lock_name(const char *name)
{
	lf_check_length(strlen(name), "lock name", LF_MAX_NAME_BYTES);
}

void
lf_text_arg(FunctionCallInfo fcinfo, int position, const char *label, char *buffer, size_t size)
{
	const text *value = DatumGetTextPP(lf_required_arg(fcinfo, position, label));
	size_t bytes = VARSIZE_ANY_EXHDR(value);

	lf_check_length(bytes, label, size - 1);
	memcpy(buffer, VARDATA_ANY(value), bytes);
	buffer[bytes] = '\0';
}

int64
lf_duration_arg(FunctionCallInfo fcinfo, int position, const char *label, int min_ms)
{
	const Interval *span = DatumGetIntervalP(lf_required_arg(fcinfo, position, label));
	int64 duration;

	/* An infinite interval has a month field too. */
	if (span->month != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must not be infinite or counted in months or years", label),
				errhint("Give it in days or smaller units. A day is 86400 seconds."));

	if (pg_mul_s64_overflow(span->day, USECS_PER_DAY, &duration) ||
		pg_add_s64_overflow(duration, span->time, &duration) || duration < MILLISECONDS(min_ms) ||
		duration > LF_MAX_DURATION_DAYS * USECS_PER_DAY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be between %d ms and %d days", label, min_ms, LF_MAX_DURATION_DAYS),
				errhint("Name the unit, as in '10 seconds'. A bare number counts as seconds, and "
						"some drivers send a duration as nanoseconds."));
	return duration;
}

TimestampTz
lf_period_end_arg(FunctionCallInfo fcinfo, int position, const char *label, TimestampTz now)
{
	Datum period = lf_required_arg(fcinfo, position, label);
	const Interval *span = DatumGetIntervalP(period);
	double most_days = MAX_PERIOD_YEARS * DAYS_PER_YEAR;
	double month_days = span->month * DAYS_PER_YEAR / MONTHS_PER_YEAR;
	double time_days = (double) span->time / USECS_PER_DAY;
	TimestampTz until = now;

	/* Each field alone too, so that the sum cannot overflow. */
	if (fabs(month_days) <= most_days && fabs((double) span->day) <= most_days &&
		fabs(time_days) <= most_days && month_days + span->day + time_days <= most_days)
		until = DatumGetTimestampTz(
			DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(now), period));
	if (until < now + USECS_PER_SEC)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be between 1 second and %d years", label, MAX_PERIOD_YEARS));
	return until;
}
