/*
 * sleepers.c
 *		Checks how long a call of enqueue sleeps, and how many do so at once.
 */
#include "postgres.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/run.h"

/* From when on the request gives its visit cause to return, or NEVER. */
static TimestampTz
cause_to_return(const SqlCall *call)
{
	TimestampTz since = call->is_last_try ? call->began_at : NEVER;
	TimestampTz posted_by = shape_has_large_calls()
								? call->began_at + leeway(call->began_at, present)
								: call->posted_by;

	foreach_try(later, call->attempt)
	{
		if (later->began_at > posted_by && later->answer != ANSWER_FAILED &&
			later->answer != ANSWER_REFUSED && is_same_wish(call, later) &&
			!later->follows_own_release)
			since = Min(since, later->ended_at);
	}
	foreach_withdrawal(withdrawal, call->attempt)
	{
		if (withdrawal->answer != ANSWER_FAILED && is_withdrawn_by(call, withdrawal))
			since = Min(since, Max(withdrawal->ended_at, call->began_at));
	}
	for (int i = 0; i < call->count; i++)
	{
		const Entry *entry = call->succeeded[i] ? find_entry(call->names[i], call->returned) : NULL;

		if (entry != NULL && !may_be_of_other_request(call, entry))
			since = Min(since, Max(entry->stored.made->visible_at, call->began_at));
	}
	return since;
}

/* A keeper that starts over between two windows cannot tell whether the visit has had news. */
static bool
may_be_forgotten(const Visit *visit)
{
	return visit->is_split && was_keeper_absent_since(visit->first->began_at);
}

static void
check_prompt_return(const Visit *visit)
{
	TimestampTz began_at = visit->first->began_at;
	TimestampTz due = began_at + Min(visit->wait, LONGEST_SLEEP);

	if (!may_be_forgotten(visit))
		foreach_request(call, visit->first) due = Min(due, cause_to_return(call));
	check(present <= due + leeway(began_at, present), SLEEPER_RETURNS,
		  "%s should have returned at %.6f", describe_call(visit->first), seconds(due));
}

static bool
may_be_woken(const SqlCall *call)
{
	foreach_try(other, call->attempt)
	{
		if (other != call && other->ended_at >= call->began_at)
			return true;
	}

	/* Between two windows its turn may come, and meet a lease in doubt or a full disk. */
	if (call->visit->is_split &&
		(call->attempt->last_granted_at >= call->began_at || may_lack_room(call)))
		return true;
	return call->answer != ANSWER_WAITING || call->follows_own_release ||
		   may_be_withdrawn(call, present);
}

static bool
is_first_of_sleeper(const SqlCall *call)
{
	return is_enqueue(call) && call == call->visit->first && call->visit->wait > 0;
}

static void
check_no_early_return(const Visit *visit)
{
	TimestampTz began_at = visit->first->began_at;
	int sleepers = 0;

	if (present >= began_at + Min(visit->wait, LONGEST_SLEEP) || may_be_forgotten(visit))
		return;
	foreach_request(call, visit->first)
	{
		if (may_be_woken(call))
			return;
	}
	foreach_sql_call(call)
		sleepers += is_first_of_sleeper(call) && call->ended_at >= began_at;
	check(sleepers > shape.max_blocked_calls, SLEEPER_RETURNS, "%s returns early with no news",
		  describe_call(visit->first));
}

/* Those that have been in their calls for too long to be on their way in or out. */
static void
check_few_sleep(void)
{
	int sleepers = 0;

	foreach_sql_call(call)
		sleepers += is_first_of_sleeper(call) && call->ended_at >= present &&
					call->began_at + leeway(call->began_at, present) < present;
	check(sleepers <= shape.max_blocked_calls, SLEEPERS_ARE_FEW, "%d calls sleep", sleepers);
}

void
check_sleep(const Visit *visit)
{
	check_prompt_return(visit);
	check_no_early_return(visit);
	check_few_sleep();
}
