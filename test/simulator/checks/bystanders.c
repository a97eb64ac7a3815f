/*
 * bystanders.c
 *		Checks that one call's size, or its error, costs the others little.
 */
#include "postgres.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/run.h"

/* Beyond the largest call: a slice of large calls, one of the backlog, and the small calls. */
#define MOST_FURTHER_ROWS 2500
#define LONG_BATCH_ROWS 1000

/* A renewal may have to wait for the one that is under way. */
#define MOST_LONG_BATCHES_AHEAD 1

int long_batches;
TimestampTz batch_began_at;

static int largest_call;
static int rows_touched;

/* When the latest of each was. */
static TimestampTz error_of_name[MAX_NAMES];
static TimestampTz error_of_any_name;
static TimestampTz error_of_all_kinds;
static TimestampTz lack_of_room;

void
note_call_size(const SqlCall *call)
{
	largest_call = Max(largest_call, call->count + call->padding);
}

void
batch_begins(void)
{
	batch_began_at = present;
	rows_touched = 0;
}

void
batch_touches_row(void)
{
	check(++rows_touched <= largest_call + MOST_FURTHER_ROWS, BATCH_IS_BOUNDED,
		  "a batch reads and writes %d rows, and the largest call has %d names", rows_touched,
		  largest_call);
}

void
batch_has_committed(void)
{
	long_batches += rows_touched >= LONG_BATCH_ROWS;
	rows_touched = 0;
}

/* A lease in doubt, or an error, may hold a renewal up for longer. */
void
check_renewal_was_prompt(const SqlCall *call, XLogRecPtr renewed)
{
	int ahead = wal_record(renewed)->long_batches_before - call->long_batches_before;

	if (call->count + call->padding <= BUSY_NAMES && call->posted_by != NEVER && shape.grace == 0 &&
		error_of_all_kinds == 0)
		check(ahead <= MOST_LONG_BATCHES_AHEAD, RENEWALS_GO_FIRST, "%s waits for %d long batches",
			  describe_call(call), ahead);
}

void
note_table_error(int code, int name)
{
	note_trouble(TROUBLE_ERROR, present, present + SECONDS(1));
	note_keeper_absent();
	error_of_all_kinds = present;
	if (code == ERRCODE_DISK_FULL)
		lack_of_room = present;
	if (name == ANY_NAME)
		error_of_any_name = present;
	else if (name != NO_NAME)
		error_of_name[name] = present;
}

/* ANY_NAME asks about errors of all kinds. */
bool
has_had_error(int name, TimestampTz since)
{
	if (name == ANY_NAME)
		return error_of_all_kinds >= since;
	return Max(error_of_name[name], error_of_any_name) >= since;
}

/* A full disk fails acquires for a second. A keeper that stalls may tell of any error late. */
void
check_error_is_own(const SqlCall *call, int code)
{
	TimestampTz since =
		call->began_at - MILLISECONDS(100) - (shape.stall_odds > 0 ? 4 * shape.longest_stall : 0);
	bool is_own = code == ERRCODE_DISK_FULL
					  ? call->verb == VERB_ACQUIRE && lack_of_room >= since - SECONDS(1)
					  : error_of_any_name >= since;

	for (const SqlCall *request = call; request != NULL; request = request->next_request)
	{
		for (int i = 0; i < request->count; i++)
			is_own |= error_of_name[request->names[i]] >= call->began_at;
	}
	check(is_own, ERROR_IS_OWN, "%s fails for another's error", describe_call(call));
}
