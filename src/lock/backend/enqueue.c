/*
 * enqueue.c
 *		The SQL functions that keep places in the queues, and give them up.
 *
 * Each request is a call of its own, so it has its own token and its own failure.
 * They are posted a window at a time. So a statement of any size takes no more shared
 * memory than that, and costs other callers no more at once.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"

#include "common/arguments.h"
#include "common/settings.h"
#include "lock/backend/caller.h"
#include "lock/backend/deferred.h"
#include "lock/backend/ephemeral.h"
#include "lock/backend/failure.h"
#include "lock/backend/request_json.h"
#include "lock/ipc/clock.h"

/* A longer wait would hold a snapshot for long, and outlast half of a place's life. */
#define LONGEST_WAIT (5 * USECS_PER_SEC)

typedef enum Column
{
	COLUMN_ID,
	COLUMN_STATE,
	COLUMN_TOKEN,
	COLUMN_NAMES,
	COLUMN_PLACE,
	COLUMN_RETRY_IN,
	COLUMN_SQLSTATE,
	COLUMN_DETAIL,
	COLUMN_COUNT
} Column;

/* How many of these requests make the next window. One that is larger has a window to itself. */
static int
window_of(Request *const *requests, int count)
{
	int names = requests[0]->count;
	int taken = 1;

	while (taken < count && (names += requests[taken]->count) <= MOST_CALLS_TOGETHER)
		taken++;
	return taken;
}

static void
ask(Request **requests, int count, int64 wait, uint64 *visit)
{
	for (int first = 0, size; first < count; first += size)
	{
		size = window_of(&requests[first], count - first);
		for (int i = first; i < first + size; i++)
			requests[i]->arguments.wait = wait;
		call_keeper_together(&requests[first], size, visit);
		for (int i = first; i < first + size; i++)
		{
			if (requests[i]->is_unserved || requests[i]->arguments.operation == OP_WITHDRAW)
				raise_problem(failure_of(requests[i]));
		}
	}
}

static int
nearer_the_front_first(const void *first, const void *second)
{
	const Request *a = *(Request *const *) first;
	const Request *b = *(Request *const *) second;

	/* The later one in the array is usually the newer. */
	if (a->reply.place != b->reply.place)
		return a->reply.place < b->reply.place ? -1 : 1;
	return (a < b) - (a > b);
}

/*
 * Only one window can sleep, so that is the one nearest the front. The keeper also
 * wakes it for the other requests, which are then asked about again.
 */
static void
visit_with_many(Request **requests, int count, int64 wait)
{
	TimestampTz wait_until = lf_clock_now() + wait;
	uint64 visit = 0;
	int front;

	ask(requests, count, 0, &visit);
	for (int i = 0; i < count; i++)
	{
		if (requests[i]->reply.outcome != OUTCOME_WAITING)
			return;
	}
	wait = wait_until - lf_clock_now();
	if (wait <= 0)
		return;
	qsort((void *) requests, count, sizeof(Request *), nearer_the_front_first);
	front = window_of(requests, count);
	ask(requests, front, wait, &visit);
	ask(&requests[front], count - front, 0, &visit);
}

static void
visit(Requests all, int64 wait)
{
	Request **open = (Request **) palloc(all.count * sizeof(Request *));
	Mailbox *mailbox = call_mailbox();
	uint64 id = 0;
	int count = 0;

	for (int i = 0; i < all.count; i++)
	{
		Request *request = &all.requests[i];

		/* A grant that this transaction has released must not be given again. */
		request->mailbox = mailbox;
		if (request->problem.sqlstate == 0 && deferred_release_is_repeated(request))
			request->problem = held_until_commit(request->items[0].name);
		if (request->problem.sqlstate == 0)
			open[count++] = request;
		if (request->problem.sqlstate != 0 || !request->arguments.keeps_place)
			wait = 0;
	}
	if (count > 0 && wait > 0 && window_of(open, count) < count)
		visit_with_many(open, count, wait);
	else
		ask(open, count, wait, &id);
}

static Datum
granted_names(const Request *request)
{
	Datum *names = palloc(request->count * sizeof(Datum));
	int count = 0;

	for (int i = 0; i < request->count; i++)
	{
		if (request->items[i].succeeded)
			names[count++] = CStringGetTextDatum(request->items[i].name);
	}
	return PointerGetDatum(construct_array(names, count, TEXTOID, -1, false, TYPALIGN_INT));
}

static const char *
whole_text(Problem problem)
{
	return problem.detail != NULL ? psprintf("%s: %s", problem.message, problem.detail)
								  : problem.message;
}

static void
put_row(const ReturnSetInfo *result, const char *id, const Request *request)
{
	const Reply *reply = &request->reply;
	Problem problem = request->problem.sqlstate != 0 ? request->problem : failure_of(request);
	Datum values[COLUMN_COUNT] = {0};
	bool nulls[COLUMN_COUNT];
	const char *state;

	memset(nulls, true, sizeof(nulls));
	if (problem.sqlstate != 0)
		state = problem.sqlstate == ERRCODE_LOCK_NOT_AVAILABLE ? "held" : "refused";
	else if (reply->outcome == OUTCOME_YES)
	{
		state = "granted";
		values[COLUMN_TOKEN] = Int64GetDatum(reply->token);
		values[COLUMN_NAMES] = granted_names(request);
		nulls[COLUMN_TOKEN] = nulls[COLUMN_NAMES] = false;
		ephemeral_after_acquire(request);
	}
	else if (reply->outcome == OUTCOME_WAITING)
	{
		state = "waiting";
		values[COLUMN_PLACE] = Int32GetDatum(reply->place);
		values[COLUMN_RETRY_IN] = Float8GetDatum((double) reply->retry_in / USECS_PER_SEC);
		nulls[COLUMN_PLACE] = nulls[COLUMN_RETRY_IN] = false;
	}
	else if (reply->outcome == OUTCOME_NO)
	{
		/* The caller of a set needs to hear which lock is in the way. */
		state = "held";
		problem = lock_held(request);
		if (request->count == 1)
			problem = (Problem){problem.sqlstate, problem.detail};
	}
	else
		state = "done";

	values[COLUMN_STATE] = CStringGetTextDatum(state);
	nulls[COLUMN_STATE] = false;
	if (id != NULL)
	{
		values[COLUMN_ID] = CStringGetTextDatum(id);
		nulls[COLUMN_ID] = false;
	}
	if (problem.sqlstate != 0)
	{
		values[COLUMN_SQLSTATE] = CStringGetTextDatum(unpack_sql_state(problem.sqlstate));
		values[COLUMN_DETAIL] = CStringGetTextDatum(whole_text(problem));
		nulls[COLUMN_SQLSTATE] = nulls[COLUMN_DETAIL] = false;
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(lockfence_enqueue);
Datum
lockfence_enqueue(PG_FUNCTION_ARGS)
{
	Requests all = requests_from_json(lf_required_arg(fcinfo, 0, "requests"), OP_ACQUIRE);
	int64 wait = lf_duration_arg(fcinfo, 1, "wait", 0);

	lf_require_valid_min_standbys();
	InitMaterializedSRF(fcinfo, 0);
	visit(all, Min(wait, LONGEST_WAIT));

	/* The last holder may have changed functions, rights or tables that we have cached. */
	AcceptInvalidationMessages();
	for (int i = 0; i < all.count; i++)
		put_row((ReturnSetInfo *) fcinfo->resultinfo, all.ids[i], &all.requests[i]);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lockfence_withdraw);
Datum
lockfence_withdraw(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Requests all = requests_from_json(lf_required_arg(fcinfo, 0, "requests"), OP_WITHDRAW);
	Request **open = (Request **) palloc(all.count * sizeof(Request *));
	Mailbox *mailbox = call_mailbox();

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < all.count; i++)
	{
		Problem problem = all.requests[i].problem;

		problem.detail =
			problem.sqlstate != 0 ? psprintf("This is request %d of the array.", i + 1) : NULL;
		raise_problem(problem);
		open[i] = &all.requests[i];
		open[i]->mailbox = mailbox;
	}
	ask(open, all.count, 0, NULL);

	for (int i = 0; i < all.count; i++)
	{
		const Reply *reply = &open[i]->reply;
		Datum values[] = {CStringGetTextDatum(all.ids[i]),
						  BoolGetDatum(reply->outcome == OUTCOME_YES), Int64GetDatum(reply->token)};
		bool nulls[] = {false, false, reply->outcome == OUTCOME_YES};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	PG_RETURN_VOID();
}
