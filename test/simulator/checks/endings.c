/*
 * endings.c
 *		Checks that a grant had a right to end for the reason that the history gives.
 *
 * While the history is given up, any reason will do.
 */
#include "postgres.h"

#include "test/simulator/report.h"
#include "test/simulator/checks/checks.h"

/* A call that has failed may still take effect. */
static bool
may_be_forced(const Entry *entry)
{
	foreach_sql_call(call)
	{
		if (call->verb == VERB_FORCE && call->names[0] == entry->name &&
			(call->token == 0 || call->token == entry->token) &&
			(call->answer == ANSWER_FAILED || call->ended_at >= entry->stored.ending.at))
			return true;
	}
	return false;
}

/* Its session has asked for that and is ending, and no other session has been given it. */
static bool
may_end_with_session(const Entry *entry)
{
	const Session *session = session_with_id(entry->stored.lease->terms.session);
	bool was_asked_for = false;

	foreach_try(call, entry->attempt)
	{
		if (call->session != session && was_returned_by(entry, call))
			return false;
		was_asked_for |= call->session == session && call->ephemeral;
	}
	return was_asked_for && session->is_exiting;
}

static bool
may_end_as(const Entry *entry, EndReason reason)
{
	const Stored *stored = &entry->stored;

	switch (reason)
	{
		case END_EXPIRED:
			return !stored->lease->unclaimed && stored->ending.at <= stored->ended->visible_at &&
				   stored->ending.at >= Max(entry->promised_until, stored->lease->expires_at);
		case END_FORCED:
			return may_be_forced(entry);
		case END_DISCONNECTED:
			return may_end_with_session(entry);
		case END_WITHDRAWN:
			return !entry->is_reported;
		case END_RELEASED:
			break;
	}
	return entry->may_be_released;
}

void
check_ending(const Entry *entry)
{
	static const struct
	{
		const char *word;
		Check check;
	} reasons[] = {[END_EXPIRED] = {"expired", LEASE_IS_KEPT},
				   [END_FORCED] = {"forced", LEASE_IS_KEPT},
				   [END_DISCONNECTED] = {"disconnected", ENDS_WITH_SESSION},
				   [END_WITHDRAWN] = {"withdrawn", REPORTED_STANDS},
				   [END_RELEASED] = {"released", LEASE_IS_KEPT}};
	const Ending *ending = &entry->stored.ending;

	if (entry->stored.lacks_history)
	{
		for (EndReason reason = 0; reason < lengthof(reasons); reason++)
		{
			if (may_end_as(entry, reason))
				return;
		}
		fail(LEASE_IS_KEPT, "%s has no cause to end", describe_entry(entry));
	}
	if (entry->stored.ended->visible_at == present)
		trace("ends %s as %s at %.6f", describe_entry(entry), reasons[ending->reason].word,
			  seconds(ending->at));
	check(may_end_as(entry, ending->reason), reasons[ending->reason].check, "%s must not end as %s",
		  describe_entry(entry), reasons[ending->reason].word);
	check(!entry->stored.lease->unclaimed || ending->at <= entry->stored.lease->expires_at,
		  PLACE_LAPSES, "%s gets grace while it is unclaimed", describe_entry(entry));
	check_attempt_count(entry);
	if (ending->reason == END_WITHDRAWN && entry->stored.ended->visible_at == present)
		check_place_is_not_cut_short(entry);
}
