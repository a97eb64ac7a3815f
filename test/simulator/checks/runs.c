/*
 * runs.c
 *		Checks complete and finish, and the attempt that a grant for a run leaves.
 */
#include "postgres.h"

#include "test/simulator/report.h"
#include "test/simulator/world/faults.h"
#include "test/simulator/checks/checks.h"

/* The commit that has recorded the grant's run under its token, or NULL. */
static const WalRecord *
completion_of(const Entry *entry)
{
	int run = run_of(entry);

	return database.run_token[run] == entry->token ? database.run_done[run] : NULL;
}

/* Of the calls of complete under that token, by one session or by any. NULL if there is none. */
static const SqlCall *
latest_complete(int64 token, const Session *session)
{
	foreach_sql_call(call)
	{
		if (call->verb == VERB_COMPLETE && call->token == token &&
			(session == NULL || call->session == session))
			return call;
	}
	return NULL;
}

/* Then the keeper does not report the grant, and a guard accepts one that is unclaimed. */
static bool
was_taken_back_in_doubt(const Entry *entry)
{
	const Term *term = entry != NULL ? entry->stored.terms : NULL;

	if (term == NULL || !term->is_unclaimed)
		return false;
	while (term != NULL && term->is_unclaimed)
		term = term->earlier;
	return term != NULL && term->expires_at <= present;
}

void
check_complete(const SqlCall *call)
{
	Entry *entry = find_entry(call->names[0], call->token);

	if (was_taken_back_in_doubt(entry))
		check(is_live(entry) || entry->stored.ended->visible_at >= call->began_at,
			  ENDED_STAYS_ENDED, "%s is completed after its end", describe_entry(entry));
	else
		entry = note_report(call, call->names[0], call->token);
	check(entry->stored.noted != NULL && entry->stored.noted->position <= wal_safe(),
		  REPORTED_IS_SAFE, "complete returns before its note on %s is safe",
		  describe_entry(entry));
	entry->complete_has_returned = true;
}

void
check_finish(const SqlCall *call)
{
	const Entry *entry = find_entry(call->names[0], call->token);
	const WalRecord *completion = completion_of(entry);

	if (call->answer == ANSWER_YES)
	{
		check(completion != NULL, RUN_ONCE, "finish says that %s has completed its run",
			  describe_entry(entry));
		check(completion->position <= wal_safe(), REPORTED_IS_SAFE,
			  "run %d is finished before it is safe", call->run);
		return;
	}
	check(latest_complete(call->token, NULL) != NULL, FINISH_YIELDS,
		  "finish refuses %s, though complete was never called", describe_entry(entry));
	check(completion == NULL || completion->visible_at >= call->began_at, FINISH_YIELDS,
		  "finish misses the record of %s", describe_entry(entry));
}

/* Recovery may be the first to show the record, so this goes by its author. */
void
check_record(const Change *change)
{
	int run = (int) change->number;
	int64 token = change->token;
	const Entry *entry = find_entry(run % BUSY_NAMES, token);
	const SqlCall *complete;

	trace("records run %d under token %lld", run, (long long) token);
	if (change->author == NULL)
	{
		check(entry == NULL || !entry->complete_has_returned, FINISH_YIELDS,
			  "finish records run %d after a complete", run);
		return;
	}
	complete = latest_complete(token, change->author);
	foreach_sql_call(call)
		check(call->verb != VERB_FINISH || call->token != token || call->answer != ANSWER_NO ||
				  call->began_at <= complete->ended_at,
			  FINISH_YIELDS, "run %d commits after finish has said that it is gone", run);
}

/* The view mends the outcome of an attempt whose record the keeper could not see. */
static bool
is_true_outcome(const Entry *entry, const char *outcome)
{
	const WalRecord *completion = completion_of(entry);
	TimestampTz ended_at = entry->stored.ending.at;

	if (strcmp(outcome, "completed") == 0)
		return completion != NULL;
	if (completion != NULL && completion->visible_at < ended_at &&
		server.locked_until[LF_RUNS] < ended_at)
		return false;
	return strcmp(outcome, entry->stored.ending.reason == END_RELEASED ? "failed" : "lost") == 0;
}

static bool
is_attempt_of(const Change *change, const Entry *entry)
{
	return change->kind == CHANGE_ATTEMPT && change->number == entry->name &&
		   change->token == entry->token;
}

/* While the history is given up, so are the attempts. */
void
check_attempt_count(const Entry *entry)
{
	bool may_have_one = run_of(entry) != NO_RUN && !entry->stored.lease->unclaimed &&
						entry->stored.ending.reason != END_WITHDRAWN;
	int count = 0;

	if (entry->stored.lacks_history)
		return;
	for (const Change *change = entry->stored.ended->changes; change != NULL; change = change->next)
		count += is_attempt_of(change, entry);
	check(count <= may_have_one && count >= (may_have_one && entry->is_reported), ONE_ATTEMPT,
		  "%s leaves %d attempts", describe_entry(entry), count);
}

void
check_attempt(const Change *change, const WalRecord *record)
{
	const Entry *entry = find_entry((int) change->number, change->token);

	check(entry != NULL && entry->stored.ended == record, ONE_ATTEMPT,
		  "token %lld leaves an attempt, but does not end", (long long) change->token);
	check(is_true_outcome(entry, change->outcome), OUTCOME_IS_TRUE, "%s must not count as %s",
		  describe_entry(entry), change->outcome);
}
