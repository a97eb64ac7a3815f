/*
 * acquire.c
 *		Requests for a lock, with or without a wait.
 *
 * The first call never sleeps. A request that it leaves waiting is kept in its
 * place by waiters.c. If the wait ends undecided, a last try gives up the place.
 */
#include "cli/serve/acquire.h"

#include <inttypes.h>

#include "cli/serve/drain.h"
#include "cli/serve/gather.h"
#include "cli/serve/lease.h"
#include "cli/serve/waiters.h"

static void
answer_granted(const Acquisition *wanted)
{
	Request *request = wanted->request;

	/* The lease began after the arrival. If that was long ago, the database knows better. */
	Millis elapsed = clock_now() - wanted->arrival;
	int64_t seconds = elapsed < 500 ? (millis_max(wanted->ttl - elapsed, 0) + 999) / 1000
									: lease_seconds_left(request);

	answer_grant(request, MHD_HTTP_CREATED, seconds);
}

static void
answer_held(Request *request)
{
	static const Gathering time_held = {
		.sql = "SELECT (SELECT " SECONDS_LEFT
			   " FROM lockfence.locks WHERE name = item.name) " FROM_ITEMS,
		.kind = CALL_SHORT};
	DbError error;
	PGresult *row = lease_call(&time_held, request, NULL, &error);
	int64_t seconds = call_integer(row, 0);

	if (row == NULL)
		answer_problem(&request->answer, PROBLEM_LOCK_HELD, "the lock is held");
	else
		answer_problem(&request->answer, PROBLEM_LOCK_HELD, "held for %" PRId64 " more second%s",
					   seconds, seconds == 1 ? "" : "s");
	PQclear(row);
}

static void
answer_outcome(const Acquisition *wanted)
{
	Request *request = wanted->request;

	if (wanted->outcome == OUTCOME_GRANTED)
		answer_granted(wanted);
	else if (wanted->outcome == OUTCOME_RUN_COMPLETE)
		answer_problem(&request->answer, PROBLEM_RUN_COMPLETE,
					   "there is nothing left to do; skip the run");
	else if (wanted->outcome == OUTCOME_FAILED)
	{
		acquisition_undo_failure(wanted);
		call_answer_failure(&request->answer, &request->role, &wanted->error);
	}
	else
		answer_held(request);
}

static void
answer_shutting_down(Request *request)
{
	answer_problem(&request->answer, PROBLEM_SHUTTING_DOWN, "the wait was ended; ask again");
}

/* Leaves no place, unless a request with the same key waits in it. */
static void
try_once(Acquisition *wanted)
{
	acquisition_ask(wanted, waiters_share_place(wanted));
	if (wanted->outcome == OUTCOME_WAITING)
		wanted->outcome = OUTCOME_HELD;
}

static void
end_wait(Acquisition *wanted)
{
	bool is_cut_short = wanted->outcome == OUTCOME_WAITING && drain_has_begun();

	if (wanted->outcome == OUTCOME_WAITING && !acquisition_is_abandoned(wanted))
		try_once(wanted);
	if (is_cut_short && wanted->outcome != OUTCOME_GRANTED)
		answer_shutting_down(wanted->request);
	else if (wanted->outcome != OUTCOME_WAITING)
		answer_outcome(wanted);

	/* This comes last, since working out the answer may take a call. */
	if (!acquisition_is_abandoned(wanted))
		return;
	answer_discard(&wanted->request->answer);
	if (!waiters_share_place(wanted))
		acquisition_give_up(wanted);
}

static void
acquire_or_wait(Acquisition *wanted)
{
	Waiter waiter;

	if (acquisition_is_abandoned(wanted))
		return;
	if (drain_has_begun())
		answer_shutting_down(wanted->request);
	else if (waiters_join(&waiter, wanted))
	{
		acquisition_ask(wanted, true);
		if (wanted->outcome == OUTCOME_WAITING)
			waiters_await(&waiter);
		waiters_leave(&waiter);
		end_wait(wanted);
	}
	else
	{
		try_once(wanted);
		if (wanted->outcome == OUTCOME_HELD)
			answer_problem(&wanted->request->answer, PROBLEM_TOO_MANY_WAITERS,
						   "the lock is held, and no more requests can wait");
		else
			end_wait(wanted);
	}
}

void
handle_acquire(Request *request)
{
	Acquisition wanted;
	bool is_valid = acquisition_read(&wanted, request);

	if (is_valid && wanted.wait > 0)
		acquire_or_wait(&wanted);
	else if (is_valid)
	{
		try_once(&wanted);
		answer_outcome(&wanted);
	}
	json_decref(wanted.element);
}
