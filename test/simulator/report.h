/*
 * report.h
 *		The trace of a run, and how a check fails.
 */
#ifndef SIMULATOR_REPORT_H
#define SIMULATOR_REPORT_H

/* README.md says what each of these means. */
typedef enum Check
{
	ONE_HOLDER,
	TOKENS_RISE,
	REPORTED_IS_SAFE,
	REPORTED_STANDS,
	LEASE_IS_KEPT,
	ENDED_STAYS_ENDED,
	ENDS_WITH_SESSION,
	ARRIVAL_ORDER,
	RETRY_FINDS_GRANT,
	FIRST_TERMS_STAND,
	PLACE_IS_KEPT,
	PLACE_LAPSES,
	PLACE_IS_TRUE,
	UNCLAIMED_IS_UNTOLD,
	WITHDRAW_IS_FINAL,
	LATE_CALL_IS_REFUSED,
	SLEEPERS_ARE_FEW,
	SLEEPER_RETURNS,
	NO_STALE_COMMIT,
	RUN_ONCE,
	FINISH_YIELDS,
	ONE_ATTEMPT,
	OUTCOME_IS_TRUE,
	FAILED_IS_WITHDRAWN,
	GRACE_IS_GIVEN,
	GRACE_IS_EARNED,
	BATCH_IS_BOUNDED,
	RENEWALS_GO_FIRST,
	ERROR_IS_OWN,
	LIVENESS,
	NO_LEAK,
	NO_CRASH,
	CHECK_COUNT
} Check;

extern bool tracing;

extern void add_to_trace(const char *format, ...) pg_attribute_printf(1, 2);
extern void fail(Check broken, const char *format, ...) pg_attribute_printf(2, 3)
	__attribute__((noreturn));

#define trace(...) (tracing ? add_to_trace(__VA_ARGS__) : (void) 0)
#define check(condition, ...) ((condition) ? (void) 0 : fail(__VA_ARGS__))

#endif
