/*
 * attempts.c
 *		The table of attempts at a run that have ended.
 *
 * An attempt that is running is only its grant's row, from which the view takes it.
 * The commit that ends the grant moves it here. So no crash or failover can leave
 * an attempt running without its grant.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "lock/model/attempts.h"

/* In the order of the table lockfence.ended_attempts. */
typedef enum Column
{
	COLUMN_NUMBER = JOURNAL_NUMBER_COLUMN - 1,
	COLUMN_TOKEN,
	COLUMN_STARTED_AT,
	COLUMN_ENDED_AT,
	COLUMN_NAME,
	COLUMN_RUN,
	COLUMN_HOLDER,
	COLUMN_OUTCOME,
	COLUMN_DETAIL,
	COLUMN_COUNT
} Column;

static const Oid column_types[COLUMN_COUNT] = {
	[COLUMN_NUMBER] = INT8OID,
	[COLUMN_TOKEN] = INT8OID,
	[COLUMN_STARTED_AT] = TIMESTAMPTZOID,
	[COLUMN_ENDED_AT] = TIMESTAMPTZOID,
	[COLUMN_NAME] = TEXTOID,
	[COLUMN_RUN] = TEXTOID,
	[COLUMN_HOLDER] = TEXTOID,
	[COLUMN_OUTCOME] = TEXTOID,
	[COLUMN_DETAIL] = TEXTOID,
};

JournalTable attempts_table = {LF_ATTEMPTS, LF_ATTEMPTS_NUMBER_INDEX, column_types, COLUMN_COUNT};

void
attempts_append(Journal *attempts, const Grant *grant, const Ending *ending)
{
	const Lease *lease = &grant->lease;
	bool is_completed = grant->completed_at != 0;
	bool is_lost = !is_completed && ending->reason != END_RELEASED;
	const char *detail = is_lost ? end_reason_name(ending->reason) : ending->detail;
	Datum values[COLUMN_COUNT] = {
		[COLUMN_TOKEN] = Int64GetDatum(lease->token),
		[COLUMN_STARTED_AT] = TimestampTzGetDatum(lease->acquired_at),
		[COLUMN_ENDED_AT] = TimestampTzGetDatum(is_completed ? grant->completed_at : ending->at),
		[COLUMN_NAME] = CStringGetTextDatum(grant->name),
		[COLUMN_RUN] = CStringGetTextDatum(lease->run),
		[COLUMN_HOLDER] = CStringGetTextDatum(lease->terms.holder),
		[COLUMN_OUTCOME] = CStringGetTextDatum(is_completed ? "completed"
											   : is_lost	? "lost"
															: "failed"),
		[COLUMN_DETAIL] = CStringGetTextDatum(detail != NULL ? detail : ""),
	};
	bool nulls[COLUMN_COUNT] = {[COLUMN_DETAIL] = detail == NULL};

	journal_append(attempts, &attempts_table, values, nulls);
}
