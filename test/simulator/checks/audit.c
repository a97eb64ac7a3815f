/*
 * audit.c
 *		Checks that the keeper has done what it owes: withdrawals, releases and wake-ups.
 */
#include "postgres.h"

#include "test/simulator/report.h"
#include "test/simulator/world/faults.h"
#include "test/simulator/checks/checks.h"

/* The keeper's timers are not exact. */
#define TIMER_SLACK MILLISECONDS(10)

TimestampTz guarded_commit_ended_at;

/* A withdraw may fail after its answer, as may a visit after it has had those of its first window.
 */
static bool
may_make_stand(const SqlCall *call, const Entry *entry)
{
	if (call->answer != ANSWER_FAILED)
		return call->verb == VERB_WITHDRAW && call->returned == entry->token;
	return (call->verb == VERB_WITHDRAW || (call->visit != NULL && call->visit->is_split)) &&
		   call->ended_at >= entry->stored.made->written_at;
}

/* Once a part of a set has been reported, a call that claims the rest cannot take that back. */
static bool
has_returned_part(const SqlCall *call, const Entry *entry)
{
	return call->returned == entry->token && call->began_at < entry->stored.unclaimed_until;
}

/* Whether a call can have been answered with the token, or may yet be. */
static bool
may_be_reported(const Entry *entry, TimestampTz settled_at)
{
	TimestampTz made_at = entry->stored.lease->acquired_at;

	foreach_sql_call(call)
	{
		if (call->attempt == entry->attempt &&
			(call->ended_at >= settled_at || was_returned_by(entry, call) ||
			 has_returned_part(call, entry) || may_make_stand(call, entry)))
			return true;
		if (call->verb == VERB_WATCH &&
			(call->ended_at >= made_at || call->token == entry->token) &&
			find_entry(call->names[0], entry->token) != NULL)
			return true;
		if (may_report_token(call) && call->token == entry->token)
			return true;
	}
	return false;
}

static bool
was_asked_for(const Attempt *attempt, int name)
{
	foreach_sql_call(call)
	{
		if (call->attempt == attempt && call_names(call, name))
			return true;
	}
	return false;
}

static void
audit_live_grant(const Entry *entry, TimestampTz settled_at)
{
	const Session *session = session_with_id(entry->stored.lease->terms.session);

	/* A release or a withdrawal whose rows cannot be written leaves the grant to its lease. */
	for (int name = 0; name < MAX_NAMES; name++)
	{
		if (has_had_error(name, entry->stored.made->written_at) &&
			(session != NULL || entry->released_by != NULL || was_asked_for(entry->attempt, name)))
			return;
	}
	check(entry->released_by == NULL || entry->released_at >= settled_at, LIVENESS,
		  "%s outlives its release", describe_entry(entry));
	if (entry->stored.made->written_at < server.started_at)
		return;
	check(entry->stored.lease->unclaimed || may_be_reported(entry, settled_at), FAILED_IS_WITHDRAWN,
		  "%s stands, though no call has returned it", describe_entry(entry));
	check(session == NULL || session->ended_at == 0 || session->ended_at >= settled_at,
		  ENDS_WITH_SESSION, "%s outlives its session", describe_entry(entry));
}

static bool
has_been_free(const SqlCall *waiter, int name, TimestampTz since)
{
	/* A split visit posts its later windows only after it has slept. */
	TimestampTz queued_by = waiter->visit != NULL && waiter->visit->is_split
								? waiter->ended_at
								: Min(waiter->posted_by, waiter->ended_at);

	foreach_entry(entry, name)
	{
		if (entry->stored.blocks_until >= since)
			return false;
	}
	foreach_sql_call(call)
	{
		if (call != waiter && call->verb == VERB_ACQUIRE && call_names(call, name) &&
			call->attempt->first_call->began_at <= queued_by &&
			!(waiter->visit != NULL && is_same_wish(call, waiter)) &&
			latest_end_of_place(call) >= since)
			return false;
	}
	return true;
}

static void
audit_waiter(const SqlCall *call, TimestampTz since)
{
	int free = 0;

	if (call->padding > 0 || (call->run != NO_RUN && database.run_done[call->run] != NULL))
		return;
	for (int i = 0; i < call->count; i++)
		free += has_been_free(call, call->names[i], since);
	check(free < (call->form == FORM_ANY ? 1 : call->count), LIVENESS, "%s waits for a free lock",
		  describe_call(call));
}

static void
audit_watcher(const SqlCall *call, TimestampTz since)
{
	const Entry *known = find_entry(call->names[0], call->token);

	/* A watch waits while any lease of the lock is in doubt, and then for its end's commit. */
	foreach_entry(entry, call->names[0])
	{
		const WalRecord *ended = entry->stored.ended;

		if (is_live(entry)
				? entry->stored.lease->expires_at <= present && entry->stored.blocks_until >= since
				: ended != NULL && ended->visible_at >= since)
			return;
	}
	foreach_entry(entry, call->names[0])
		check(call->token != 0 || !is_live(entry) || !entry->is_reported ||
				  entry->stored.lease->expires_at <= present ||
				  entry->stored.terms->position > wal_safe() ||
				  Max(entry->stored.made->visible_at, entry->stored.unclaimed_until) >= since,
			  LIVENESS, "%s misses %s", describe_call(call), describe_entry(entry));
	check(known == NULL || known->stored.blocks_until >= since ||
			  newest_entry[call->names[0]]->stored.blocks_until >= since,
		  LIVENESS, "%s misses the end of that grant", describe_call(call));
}

/* A guarded commit, or a lock on the table of runs, keeps even a free lock from its waiters. */
bool
may_be_held_up(TimestampTz since)
{
	foreach_process(process)
	{
		if (process->kind == PROCESS_BACKEND && process->session->guarded != NULL)
			return true;
	}
	return guarded_commit_ended_at >= since || server.locked_until[LF_RUNS] >= since;
}

void
audit(TimestampTz settled_at)
{
	TimestampTz since = settled_at - TIMER_SLACK;

	for (int name = 0; name < MAX_NAMES; name++)
	{
		foreach_entry(entry, name)
		{
			if (is_live(entry) && entry->stored.lease->expires_at > present)
				audit_live_grant(entry, settled_at);
		}
	}

	/* After an error, a waiter may be behind a release that is to be applied again, and poll. */
	if (may_be_held_up(since) || has_had_error(ANY_NAME, since))
		return;
	foreach_sql_call(call)
	{
		if (call->ended_at < since && place_stands(call, present))
			audit_waiter(call, since);
	}
	foreach_process(process)
	{
		const SqlCall *call = process->kind == PROCESS_BACKEND ? process->session->call : NULL;

		if (call == NULL || call->visit != NULL || !call->is_asleep ||
			process->channel != &process->proc->procLatch || process->proc->procLatch.is_set ||
			call->posted_by >= since)
			continue;
		if (call->verb == VERB_ACQUIRE && !may_be_withdrawn(call, present))
			audit_waiter(call, since);
		else if (call->verb == VERB_WATCH)
			audit_watcher(call, since);
	}
}

/* A deferred release is lost if one of its rows cannot be written. */
bool
was_released_by(const Entry *entry, const Session *session)
{
	return entry->released_by == session && !has_had_error(ANY_NAME, server.started_at);
}
