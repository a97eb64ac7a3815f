/*
 * arguments.h
 *		Checks of what callers pass in.
 *
 * Each raises 22004 for a NULL and 22023 for a value past the limits. "label"
 * is the argument's name in SQL.
 */
#ifndef LOCKFENCE_ARGUMENTS_H
#define LOCKFENCE_ARGUMENTS_H

#include "datatype/timestamp.h"
#include "fmgr.h"

#define LF_MAX_NAME_BYTES 512
#define LF_MIN_TTL_MS 10
#define LF_MAX_DURATION_DAYS 31

extern Datum lf_required_arg(FunctionCallInfo fcinfo, int position, const char *label);
extern void lf_check_length(size_t bytes, const char *label, size_t max_bytes);
extern void lf_check_lock_name(const char *name);

/* Copies a text argument into a buffer, whose size sets the limit. */
extern void lf_text_arg(FunctionCallInfo fcinfo, int position, const char *label, char *buffer,
						size_t size);

/* An interval of min_ms to 31 days, in microseconds. */
extern int64 lf_duration_arg(FunctionCallInfo fcinfo, int position, const char *label, int min_ms);

/* An interval of 1 second to 100 years, which may count months. Returns its end, if it starts now.
 */
extern TimestampTz lf_period_end_arg(FunctionCallInfo fcinfo, int position, const char *label,
									 TimestampTz now);

#endif
