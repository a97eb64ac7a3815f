/*
 * withdrawals.c
 *		Checks what withdraw returns and leaves behind, and that late calls are refused.
 */
#include "postgres.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/run.h"

static bool
has_answered(const SqlCall *withdrawal)
{
	return withdrawal->ended_at != NEVER && withdrawal->answer != ANSWER_FAILED;
}

/* Whether a withdraw of its request may have taken effect between its start and that time. */
bool
may_be_withdrawn(const SqlCall *call, TimestampTz by)
{
	foreach_withdrawal(withdrawal, call->attempt)
	{
		if (is_same_request(call, withdrawal) && withdrawal->began_at <= by &&
			withdrawal->ended_at >= call->began_at)
			return true;
	}
	return false;
}

/* Whether the acquire can get no grant once that withdraw has returned. */
bool
is_withdrawn_by(const SqlCall *call, const SqlCall *withdrawal)
{
	if (!has_answered(withdrawal) || may_lose_id(call) ||
		withdrawal->began_at < server.started_at || !is_same_request(call, withdrawal))
		return false;
	if (call->visit != NULL && Min(call->ended_at, present) < withdrawal->began_at + REFUSAL_LIFE)
		return true;

	/* A blocking call that comes later is a new request. */
	return (shape_has_large_calls() ? call->ended_at : Min(call->posted_by, call->ended_at)) <
		   withdrawal->began_at;
}

static bool
may_be_for_later_call(const Entry *entry, const SqlCall *withdrawal)
{
	foreach_try(call, entry->attempt)
	{
		if (!is_withdrawn_by(call, withdrawal) &&
			entry->stored.made->visible_at > withdrawal->began_at)
			return true;
	}
	return false;
}

static void
check_nothing_is_left(const SqlCall *call, int name)
{
	foreach_entry(entry, name)
	{
		if (entry->attempt != call->attempt || entry->stored.made == NULL ||
			entry->stored.lease->terms.request_id[0] == '\0' || may_be_for_later_call(entry, call))
			continue;
		check(!is_live(entry), WITHDRAW_IS_FINAL, "%s outlives its withdraw",
			  describe_entry(entry));
		check_end_reported(call, entry);
	}
}

/* Returns whether the token was live, and no longer unclaimed, at some time during the call. */
static bool
check_kept_grant(const SqlCall *call, int name)
{
	const Entry *entry = find_entry(name, call->returned);

	/* Only the history would show a claim in the batch that has ended the grant. */
	if (entry == NULL || entry->stored.made == NULL ||
		(entry->stored.unclaimed_until == NEVER && !entry->stored.lacks_history) ||
		entry->stored.blocks_until < call->began_at ||
		(!is_live(entry) && entry->stored.ended->visible_at < call->began_at))
		return false;
	check(entry->attempt == call->attempt, ONE_HOLDER, "%s is returned to another holder",
		  describe_entry(entry));
	(void) note_report(call, name, call->returned);
	return true;
}

void
check_withdrawal(const SqlCall *call)
{
	bool keeps_grant = false;

	for (int i = 0; i < call->count; i++)
	{
		if (call->answer == ANSWER_NO)
			keeps_grant |= check_kept_grant(call, call->names[i]);
		else if (!call->attempt->is_varied)
			check_nothing_is_left(call, call->names[i]);
	}
	check(call->answer == ANSWER_YES ? call->returned == 0 : keeps_grant, WITHDRAW_IS_FINAL,
		  "%s returns the wrong token", describe_call(call));
}

/* For a request that enqueue has answered. */
void
check_late_call(const SqlCall *call)
{
	bool is_refused = call->answer == ANSWER_REFUSED && call->sqlstate == WITHDRAWN_LATELY;
	bool may_be_refused = false;

	foreach_withdrawal(withdrawal, call->attempt)
	{
		if (!is_same_request(call, withdrawal) || withdrawal->began_at < server.started_at)
			continue;
		check(call->answer == ANSWER_REFUSED || withdrawal->ended_at >= call->began_at ||
				  !is_withdrawn_by(call, withdrawal),
			  LATE_CALL_IS_REFUSED, "%s follows its withdraw", describe_call(call));
		may_be_refused |= withdrawal->ended_at >=
						  call->began_at - REFUSAL_LIFE - leeway(withdrawal->began_at, present);
	}
	check(!is_refused || may_be_refused, LATE_CALL_IS_REFUSED,
		  "%s is refused with no recent withdraw", describe_call(call));
}
