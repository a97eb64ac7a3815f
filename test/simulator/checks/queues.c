/*
 * queues.c
 *		Checks the order in which waiters are served, and that a refusal has a cause.
 *
 * A call has certainly arrived by the time it first sleeps. So it is ahead of
 * every attempt that begins after that.
 */
#include "postgres.h"

#include "test/simulator/report.h"
#include "test/simulator/world/run.h"
#include "test/simulator/checks/checks.h"

/* The blocking acquire that the process is in, or NULL. */
static SqlCall *
acquire_of(const Process *process)
{
	SqlCall *call = process->kind == PROCESS_BACKEND ? process->session->call : NULL;

	return call != NULL && call->verb == VERB_ACQUIRE && call->visit == NULL ? call : NULL;
}

static TimestampTz
wait_ends_at(const SqlCall *call)
{
	return call->wait == NO_LIMIT ? NEVER : call->began_at + call->wait;
}

void
call_sleeps(SqlCall *call, bool is_waiting)
{
	if (call->posted_by == NEVER)
		call->long_batches_before = long_batches;
	call->posted_by = Min(call->posted_by, present);
	call->place = Min(call->place, present);
	call->is_asleep = is_waiting;
}

void
call_wakes(SqlCall *call)
{
	if (call->is_asleep)
		call->waited_until = present;
	call->is_asleep = false;
}

static bool
is_retry_of_waiter(const SqlCall *call, const SqlCall *original, const Process *process)
{
	return original != NULL && original->attempt == call->attempt && original->is_asleep &&
		   !process->proc->procLatch.is_set && process->channel == &process->proc->procLatch &&
		   present < wait_ends_at(original) && !original->follows_own_release &&
		   call->attempt->last_granted_at < original->began_at && is_same_wish(call, original) &&
		   !may_be_withdrawn(original, present) && !is_run_done(original);
}

static void
take_earlier_places(SqlCall *call)
{
	foreach_try(earlier, call->attempt)
	{
		if (is_same_wish(call, earlier) && place_stands(earlier, present))
			call->place = Min(call->place, earlier->place);
	}
}

/* For a request that enqueue has left waiting. */
void
inherit_place(SqlCall *call)
{
	call->place = Min(call->place, present);
	take_earlier_places(call);
	foreach_process(process)
	{
		const SqlCall *original = acquire_of(process);

		if (is_retry_of_waiter(call, original, process) && original->posted_by < call->began_at)
			call->place = Min(call->place, original->place);
	}
}

/* An answer shows that the keeper has seen all earlier calls, so retries have their places. */
void
note_places(const SqlCall *answered)
{
	foreach_process(process)
	{
		SqlCall *call = acquire_of(process);

		if (call == NULL || call->posted_by >= answered->began_at ||
			call->attempt->first_call == call->attempt->latest_call)
			continue;
		take_earlier_places(call);
		foreach_process(other)
		{
			const SqlCall *original = acquire_of(other);

			if (!is_retry_of_waiter(call, original, other))
				continue;
			call->place = Min(call->place, original->place);
			call->is_untied |= original != call && original->posted_by < answered->began_at &&
							   is_retry_of_waiter(original, call, process);
		}
	}
}

/* Whether the call may have had a grant, and so left the queues, before the one it returns. */
bool
had_other_grant(const SqlCall *call)
{
	for (int i = 0; i < call->count; i++)
	{
		foreach_entry(entry, call->names[i])
		{
			if (entry->attempt == call->attempt && entry->token != call->returned &&
				entry->stored.blocks_until >= Min(call->began_at, call->place))
				return true;
		}
	}
	return false;
}

/* For an acquire that was granted or refused. Bulk work may be overtaken. */
void
check_turn(const SqlCall *call)
{
	if (shape_has_large_calls() || call->follows_own_release)
		return;
	for (int i = 0; i < call->count; i++)
	{
		const Entry *own = call->succeeded[i] ? find_entry(call->names[i], call->returned) : NULL;

		/* A grant that was there before is untied only by a retry that gets as far as a commit. */
		if (own != NULL && call->is_untied && !had_other_grant(call) &&
			own->stored.made->visible_at > call->began_at)
			check(own->stored.lease->terms.session == 0, ENDS_WITH_SESSION,
				  "%s is ephemeral in spite of a retry", describe_call(call));
		foreach_entry(entry, call->names[i])
		{
			if (entry->stored.made == NULL)
				continue;
			if (entry->stored.made->visible_at < call->place)
				break;
			if (entry->attempt == call->attempt ||
				entry->attempt->first_call->began_at <= call->place)
				continue;
			if (call->answer == ANSWER_YES ? entry->token < call->returned
										   : entry->stored.made->visible_at < wait_ends_at(call))
				check(had_other_grant(call), ARRIVAL_ORDER, "%s has overtaken %s",
					  describe_entry(entry), describe_call(call));
		}
	}
}

static bool
may_have_been_held(const SqlCall *call, int name, TimestampTz since)
{
	foreach_entry(entry, name)
	{
		bool is_released = was_released_by(entry, call->session) && shape.min_hold_odds == 0;

		if (entry->stored.blocks_until >= since && !is_released)
			return true;
	}
	return false;
}

static bool
has_rival(const SqlCall *call)
{
	foreach_sql_call(other)
	{
		if (other != call && other->verb == VERB_ACQUIRE && names_in_common(call, other) > 0 &&
			latest_end_of_place(other) >= call->began_at)
			return true;
	}
	return false;
}

void
check_refusal(const SqlCall *call)
{
	int held = 0;

	if (call->follows_own_release || call->padding > 0)
		return;
	if (call->is_last_try && may_be_held_up(call->began_at))
		return;
	check(present >= wait_ends_at(call), ARRIVAL_ORDER, "%s is refused early", describe_call(call));
	for (int i = 0; i < call->count; i++)
		held += may_have_been_held(call, call->names[i], wait_ends_at(call));
	check(held >= (call->form == FORM_ANY ? call->count : 1) || has_rival(call), LIVENESS,
		  "%s is refused a free lock", describe_call(call));
}
