/*
 * places.c
 *		Checks the places that enqueue keeps between calls, and the grants made to them.
 *
 * Nobody outside sees a place end. So each call gives two bounds: a time until
 * which its place certainly stands, and one after which it is certainly gone.
 */
#include "postgres.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/run.h"

#define SOONEST_RETRY_AT_FRONT 0.01
#define LATEST_RETRY 3.0

static bool
has_decided(const SqlCall *call)
{
	return call->answer == ANSWER_YES || call->answer == ANSWER_DONE ||
		   (call->answer == ANSWER_NO && call->is_last_try);
}

/* A blocking call, or a last try that fails, keeps a place only if an enqueue has asked for one. */
static bool
may_leave_place(const SqlCall *call)
{
	if (has_decided(call) || (call->answer == ANSWER_REFUSED && call->sqlstate == WITHDRAWN_LATELY))
		return false;
	foreach_try(other, call->attempt)
	{
		if (other->visit != NULL && other->began_at <= call->ended_at &&
			is_same_request(call, other))
			return true;
	}
	return false;
}

static TimestampTz
latest_lapse(const SqlCall *call)
{
	return call->ended_at + PLACE_LIFE + leeway_for_places(call->began_at, present);
}

/* After this time, nothing is left of the acquire in the queues. */
TimestampTz
latest_end_of_place(const SqlCall *call)
{
	TimestampTz until = call->ended_at;

	if (until != NEVER && shape_has_visits() && may_leave_place(call))
	{
		until = call->began_at < server.started_at ? server.started_at : latest_lapse(call);
		foreach_try(later, call->attempt)
		{
			if (call->answer == ANSWER_WAITING && later->began_at > call->ended_at &&
				later->ended_at != NEVER && has_decided(later) && is_same_wish(call, later) &&
				!is_turned_away(later))
				until = Min(until, later->ended_at);
		}
	}
	foreach_withdrawal(withdrawal, call->attempt)
	{
		if (is_withdrawn_by(call, withdrawal))
			until = Min(until, withdrawal->ended_at);
	}
	return until;
}

/* If so, the keeper may have dropped its place at its turn, even with no call to tell. */
bool
may_lack_room(const SqlCall *call)
{
	return server.disk_full_until + SECONDS(1) >= call->began_at;
}

/* If so, its request may be decided, with the answer still waiting for the quorum. */
bool
is_run_done(const SqlCall *call)
{
	return call->run != NO_RUN && database.run_done[call->run] != NULL;
}

/* Whether anything but a grant or a lapse may have ended the request since that call began. */
static bool
may_be_given_up(const SqlCall *call, TimestampTz by)
{
	foreach_try(other, call->attempt)
	{
		if (other->is_last_try && other->ended_at >= call->began_at && other->began_at <= by)
			return true;
	}
	for (int i = 0; i < call->count; i++)
	{
		if (has_had_error(call->names[i], call->began_at))
			return true;
	}
	return may_be_withdrawn(call, by) || call->began_at < server.started_at ||
		   may_lack_room(call) || is_run_done(call);
}

/* A stall of the keeper does count against an unclaimed grant. */
static TimestampTz
lapse_without_stalls(const SqlCall *call)
{
	return call->ended_at + PLACE_LIFE - leeway(call->began_at, call->ended_at);
}

/* The time in which a later call has waited for the keeper in vain counts against no place. */
static TimestampTz
earliest_lapse(const SqlCall *call)
{
	TimestampTz lapse = lapse_without_stalls(call);
	TimestampTz latest = lapse;

	foreach_try(later, call->attempt)
	{
		int64 unheard_for;

		if (later->answer != ANSWER_FAILED || later->visit == NULL || later->visit->is_split ||
			later->posted_by >= lapse || !is_same_wish(call, later))
			continue;

		/* Several short stalls, with batches between them, are no outage. */
		unheard_for = longest_trouble(later->posted_by, later->waited_until);
		if (unheard_for >= CLEARLY_AN_OUTAGE)
			latest = Max(latest, Min(lapse + unheard_for, later->began_at + PLACE_LIFE));
	}
	return latest;
}

static bool
is_still_wanted(const SqlCall *call, TimestampTz at)
{
	return call->answer == ANSWER_WAITING && call->ended_at <= at && at < earliest_lapse(call) &&
		   !may_be_given_up(call, present);
}

/* Whether its attempt has had a grant since the call began, apart from that token. */
static bool
had_grant(const SqlCall *call, int64 apart_from)
{
	for (int i = 0; i < call->count; i++)
	{
		foreach_entry(entry, call->names[i])
		{
			if (entry->attempt == call->attempt && entry->token != apart_from &&
				(is_live(entry) || (entry->stored.ended != NULL &&
									entry->stored.ended->visible_at >= call->began_at)))
				return true;
		}
	}
	return false;
}

/* Whether the call has left a place that is certainly in the queues at that time. */
bool
place_stands(const SqlCall *call, TimestampTz at)
{
	return is_still_wanted(call, at) && !had_grant(call, 0);
}

/* Several calls may be about one place, and only the latest of them counts. */
static bool
is_counted(const SqlCall *call, const SqlCall *waiter,
		   bool (*counts)(const SqlCall *, const SqlCall *))
{
	if (!counts(call, waiter))
		return false;
	for (const SqlCall *later = call->attempt->latest_call; later != call;
		 later = later->previous_of_attempt)
	{
		if (is_same_wish(later, call) && !may_lose_id(later) && !may_lose_id(call) &&
			counts(later, waiter))
			return false;
	}
	return true;
}

static bool
is_certainly_ahead(const SqlCall *call, const SqlCall *waiter)
{
	return call->ended_at < waiter->attempt->first_call->began_at && place_stands(call, present);
}

/* A grant uses up the place that a retry would have had from its original. */
static bool
may_be_ahead(const SqlCall *call, const SqlCall *waiter)
{
	return (call->attempt->first_call->began_at <= waiter->place || had_other_grant(waiter)) &&
		   latest_end_of_place(call) >= waiter->began_at;
}

static int
worst_place(const SqlCall *waiter, bool (*is_ahead)(const SqlCall *, const SqlCall *))
{
	int ahead[BUSY_NAMES] = {0};
	int most = 0;

	foreach_sql_call(call)
	{
		if (call->verb != VERB_ACQUIRE || names_in_common(call, waiter) == 0 ||
			(is_same_wish(call, waiter) && !may_lose_id(call)) ||
			!is_counted(call, waiter, is_ahead))
			continue;
		for (int name = 0; name < BUSY_NAMES; name++)
		{
			ahead[name] += call_names(call, name) && call_names(waiter, name);
			most = Max(most, ahead[name]);
		}
	}
	return most + 1;
}

void
check_waiting(const SqlCall *call)
{
	check(!call->is_last_try, PLACE_IS_TRUE, "%s takes a place", describe_call(call));
	check(call->retry_in > 0 && call->retry_in <= LATEST_RETRY &&
			  (call->reported_place > 1 || call->retry_in >= SOONEST_RETRY_AT_FRONT),
		  PLACE_IS_TRUE, "%s is to call again in %f s", describe_call(call), call->retry_in);
	if (shape_has_large_calls())
		return;
	check(call->reported_place >= worst_place(call, is_certainly_ahead), PLACE_IS_TRUE,
		  "%s is in place %d at best", describe_call(call), worst_place(call, is_certainly_ahead));
	check(call->reported_place == 1 || call->reported_place <= worst_place(call, may_be_ahead),
		  PLACE_IS_TRUE, "%s is in place %d at worst", describe_call(call),
		  worst_place(call, may_be_ahead));
}

/* For a new grant. */
void
check_grant_has_place(const Entry *entry)
{
	foreach_try(call, entry->attempt)
	{
		if (call_names(call, entry->name) &&
			latest_end_of_place(call) >= entry->stored.lease->acquired_at)
			return;
	}
	fail(entry->attempt->latest_withdrawal != NULL ? WITHDRAW_IS_FINAL : PLACE_LAPSES,
		 "%s is granted to a request that has no place", describe_entry(entry));
}

/* For a new grant. Small calls may overtake large ones. */
void
check_no_place_is_passed(const Entry *entry)
{
	if (!shape_has_visits() || shape_has_large_calls())
		return;
	foreach_sql_call(call)
	{
		if (call->answer == ANSWER_WAITING && call_names(call, entry->name) &&
			call->place < entry->attempt->first_call->began_at)
			check(!place_stands(call, present) || had_other_grant(call), ARRIVAL_ORDER,
				  "%s has overtaken %s", describe_entry(entry), describe_call(call));
	}
}

/* For a grant that is unclaimed. */
void
check_lapse(const Entry *entry, TimestampTz expires_at)
{
	foreach_try(call, entry->attempt)
	{
		if (call_names(call, entry->name) &&
			expires_at <= (call->ended_at != NEVER ? latest_lapse(call)
												   : present + LONGEST_SLEEP + PLACE_LIFE))
			return;
	}
	fail(PLACE_LAPSES, "%s is to outlast its place", describe_entry(entry));
}

/* The claim may have been taken back by now. */
static bool
was_claimed_since(const Entry *entry, TimestampTz since)
{
	for (const Term *term = entry->stored.terms; term != NULL; term = term->earlier)
	{
		TimestampTz began_at = wal_record(term->position)->visible_at;

		if (!term->is_unclaimed)
			return true;
		if (began_at != 0 && began_at < since)
			break;
	}
	return false;
}

static bool
had_claimed_kin(const Entry *entry, TimestampTz since)
{
	for (int name = 0; name < MAX_NAMES; name++)
	{
		const Entry *kin = find_entry(name, entry->token);

		if (kin != NULL && kin != entry && was_claimed_since(kin, since))
			return true;
	}
	return false;
}

/*
 * Whether a call that makes a grant stand has ended after that time: one that
 * would report its token, or a withdraw of a set of which a part stands.
 */
bool
is_named_since(const Entry *entry, TimestampTz since)
{
	foreach_sql_call(call)
	{
		if (call->token == entry->token && call->ended_at >= since &&
			(may_report_token(call) || call->verb == VERB_WATCH))
			return true;
		if (call->verb == VERB_WITHDRAW && call->attempt == entry->attempt &&
			call->ended_at >= since && had_claimed_kin(entry, call->began_at))
			return true;
	}
	return false;
}

/* For a grant that is no longer unclaimed. */
void
check_claim_has_call(const Entry *entry)
{
	foreach_try(call, entry->attempt)
	{
		if (call->ended_at >= batch_began_at)
			return;
	}
	check(is_named_since(entry, batch_began_at), UNCLAIMED_IS_UNTOLD, "%s is claimed by no call",
		  describe_entry(entry));
}

/* For a grant that ends as withdrawn. */
void
check_place_is_not_cut_short(const Entry *entry)
{
	if (entry->attempt->is_varied)
		return;
	foreach_try(call, entry->attempt)
		check(call->ended_at > entry->stored.made->visible_at ||
				  entry->stored.ending.at >= lapse_without_stalls(call) ||
				  !is_still_wanted(call, entry->stored.ending.at) || had_grant(call, entry->token),
			  PLACE_IS_KEPT, "%s ends before its place would have lapsed", describe_entry(entry));
}
