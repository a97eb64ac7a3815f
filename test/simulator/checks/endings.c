/*
 * endings.c
 *		Checks that a grant had a right to end for the reason that the history gives.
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

static void
check_disconnection(const Entry *entry)
{
	const Session *session = session_with_id(entry->stored.lease->terms.session);
	bool was_asked_for = false;

	check(session != NULL && session->is_exiting, ENDS_WITH_SESSION,
		  "%s ends though its session has not", describe_entry(entry));
	foreach_try(call, entry->attempt)
	{
		was_asked_for |= call->session == session && call->ephemeral;
		check(call->session == session || !was_returned_by(entry, call), ENDS_WITH_SESSION,
			  "%s ends with one session, but was returned to another", describe_entry(entry));
	}
	check(was_asked_for, ENDS_WITH_SESSION, "%s ends with a session that did not ask for that",
		  describe_entry(entry));
}

void
check_ending(const Entry *entry)
{
	static const char *const reasons[] = {[END_EXPIRED] = "expired",
										  [END_FORCED] = "forced",
										  [END_DISCONNECTED] = "disconnected",
										  [END_WITHDRAWN] = "withdrawn",
										  [END_RELEASED] = "released"};
	const Ending *ending = &entry->stored.ending;

	if (entry->stored.ended->visible_at == present)
		trace("ends %s as %s at %.6f", describe_entry(entry), reasons[ending->reason],
			  seconds(ending->at));
	switch (ending->reason)
	{
		case END_EXPIRED:
			check(ending->at <= entry->stored.ended->visible_at &&
					  ending->at >= Max(entry->promised_until, entry->stored.lease->expires_at),
				  LEASE_IS_KEPT, "%s expires early", describe_entry(entry));
			break;
		case END_FORCED:
			check(may_be_forced(entry), LEASE_IS_KEPT, "%s is forced by nobody",
				  describe_entry(entry));
			break;
		case END_DISCONNECTED:
			check_disconnection(entry);
			break;
		case END_WITHDRAWN:
			check(!entry->is_reported, REPORTED_STANDS, "%s is both reported and withdrawn",
				  describe_entry(entry));
			break;
		case END_RELEASED:
			check(entry->may_be_released, LEASE_IS_KEPT, "%s is released before that is due",
				  describe_entry(entry));
			break;
	}
}
