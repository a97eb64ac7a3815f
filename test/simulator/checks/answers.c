/*
 * answers.c
 *		Checks what each call returns, and each guarded commit, against the ledger.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "common/errors.h"
#include "test/simulator/report.h"
#include "test/simulator/world/run.h"
#include "test/simulator/checks/checks.h"

SqlCall *latest_call;

static void
add_to_attempt(SqlCall *call, Attempt *attempt)
{
	attempt->is_varied |= !is_same_wish(call, attempt->draft);
	if (call->verb == VERB_WITHDRAW)
	{
		call->previous_of_attempt = attempt->latest_withdrawal;
		attempt->latest_withdrawal = call;
	}
	else
	{
		call->previous_of_attempt = attempt->latest_call;
		attempt->latest_call = call;
		attempt->is_enqueued |= call->visit != NULL;
		if (attempt->first_call == NULL)
			attempt->first_call = call;
	}
}

static void
call_begins(SqlCall *call)
{
	Session *session = me->session;

	trace("%s", describe_call(call));
	note_call_size(call);
	call->session = session;
	call->previous = latest_call;
	latest_call = call;
	call->began_at = present;
	call->ended_at = call->posted_by = call->place = NEVER;
	call->is_deferred = call->verb == VERB_RELEASE && session->has_work;
	call->follows_own_release = session->releases != NIL;
	if (call->attempt != NULL)
		add_to_attempt(call, call->attempt);
	for (int i = 0; call->verb == VERB_RELEASE && !call->is_deferred && i < call->count; i++)
		find_entry(call->names[i], call->token)->may_be_released = true;
}

void
statement_begins(SqlCall *first)
{
	me->session->call = first;
	foreach_request(call, first) call_begins(call);
}

static void
check_safe(XLogRecPtr position, const Entry *entry, const char *what)
{
	check(position <= wal_safe(), REPORTED_IS_SAFE, "%s of %s is reported before it is safe", what,
		  describe_entry(entry));
}

/* A retry may make a grant durable, so this goes by what the call can have known. */
static bool
is_durable_for(const SqlCall *call, const Entry *entry)
{
	if (call->verb == VERB_ACQUIRE)
		return call->durable;
	foreach_try(acquire, entry->attempt)
	{
		if (acquire->durable && acquire->returned == entry->token &&
			acquire->began_at >= server.started_at && acquire->ended_at <= call->began_at &&
			acquire->count == 1 && acquire->names[0] == entry->name)
			return true;
	}
	foreach_try(acquire, entry->attempt)
	{
		if (!acquire->durable)
			return false;
	}
	return true;
}

static void
mark_reported(Entry *entry)
{
	if (!entry->is_reported)
		entry->reported_at = present;
	entry->is_reported = true;
}

static bool
has_ended_by(const Entry *entry, TimestampTz time)
{
	return time != NEVER && entry->stored.ended != NULL && entry->stored.ended->visible_at <= time;
}

/* The call has said that the token was live at some time since it began. */
Entry *
note_report(const SqlCall *call, int name, int64 token)
{
	Entry *entry = find_entry(name, token);

	check(entry != NULL && entry->stored.made != NULL, REPORTED_IS_SAFE,
		  "token %lld of n%d is reported, but not in the table", (long long) token, name);
	check(entry->stored.blocks_until >= call->began_at &&
			  (is_live(entry) || entry->stored.ended->visible_at >= call->began_at),
		  ENDED_STAYS_ENDED, "%s is reported after its end", describe_entry(entry));
	check(!entry->stored.lease->unclaimed || entry->stored.lacks_history, UNCLAIMED_IS_UNTOLD,
		  "%s is reported, but unclaimed", describe_entry(entry));
	note_token_returned(token);

	/* The token is one, whichever of its locks it was reported for. But a part that was unclaimed
	 * during the call may owe its claim to another, which can still fail. And one that ended
	 * while this part was unclaimed has no share in it. */
	for (int other = 0; other < BUSY_NAMES; other++)
	{
		Entry *kin = other == name ? entry : find_entry(other, token);

		if (kin == NULL || kin->stored.unclaimed_until == NEVER ||
			(kin != entry && (kin->stored.unclaimed_until >= call->began_at ||
							  has_ended_by(kin, entry->stored.unclaimed_until))))
			continue;
		mark_reported(kin);
		if (kin->stored.ended != NULL)
			check_ending(kin);
	}
	mark_reported(entry);
	return entry;
}

static void
note_promise(const SqlCall *call, Entry *entry, int64 ttl)
{
	TimestampTz until = call->began_at + ttl;
	const Term *first = NULL;

	for (const Term *term = entry->stored.terms;
		 term && term->expires_at >= until && !term->is_unclaimed; term = term->earlier)
		first = term;
	entry->promised_until = Max(entry->promised_until, until);

	/* Only the history would show a renewal in the batch that has ended the grant. */
	if (first == NULL && entry->stored.lacks_history)
	{
		check_ending(entry);
		return;
	}
	check(first != NULL, LEASE_IS_KEPT, "%s is promised until %.6f, but ends before",
		  describe_entry(entry), seconds(until));
	if (is_durable_for(call, entry))
		check_safe(first->position, entry, "the lease");
	if (call->verb == VERB_RENEW)
		check_renewal_was_prompt(call, first->position);
}

/* The call has said that the token is not live, or is no longer. */
void
check_end_reported(const SqlCall *call, const Entry *entry)
{
	/* A crash may have lost the grant, and if nobody was told its token, that may come again. */
	if (entry->stored.made == NULL || entry->stored.made->visible_at > call->began_at)
		return;
	check(!is_live(entry), ENDED_STAYS_ENDED, "the end of %s is reported, but not recorded",
		  describe_entry(entry));
	if (is_durable_for(call, entry))
		check_safe(entry->stored.ended->position, entry, "the end");
}

/* Only a commit that was made during the call shows that this server is still the primary. */
static void
check_still_primary(const SqlCall *call)
{
	check(wal_safe() > 0 && wal_record(wal_safe())->written_at >= call->began_at, REPORTED_IS_SAFE,
		  "%s succeeds without a word from the quorum", describe_call(call));
}

static bool
was_live_throughout(const SqlCall *call, const Entry *entry)
{
	return entry != NULL && is_live(entry) && entry->stored.made->visible_at < call->began_at &&
		   entry->is_reported && entry->stored.lease->terms.request_id[0] != '\0';
}

static bool
may_have_been_in_doubt(const Entry *entry, TimestampTz since)
{
	if (entry->stored.made == NULL || entry->stored.lease->terms.grace == 0 ||
		(!is_live(entry) && entry->stored.ended->visible_at < since))
		return false;
	for (const Term *term = entry->stored.terms; term != NULL; term = term->earlier)
	{
		if (term->expires_at <= present)
			return true;
		if (wal_record(term->position)->visible_at < since)
			break;
	}
	return false;
}

/*
 * A repeat waits for leases in doubt, for the rest of an unreported set, and for background
 * calls. Those are left over from bulk releases, or from a second of trouble such as a full disk.
 */
static bool
may_be_put_off(const SqlCall *call, const Entry *repeated)
{
	for (int i = 0; i < call->count; i++)
	{
		foreach_entry(entry, call->names[i])
		{
			if (may_have_been_in_doubt(entry, call->began_at))
				return true;
		}
	}
	return shape_has_bulk() ||
		   leeway(call->began_at - USECS_PER_SEC, present) > CLEARLY_NO_OUTAGE ||
		   (call->attempt->is_varied && repeated->reported_at >= call->began_at);
}

/* A request that is enqueued need not notice what its id then gets for another set of names. */
bool
may_be_of_other_request(const SqlCall *call, const Entry *entry)
{
	bool was_enqueued = false;
	bool has_other = false;

	foreach_try(other, call->attempt)
	{
		if (other->began_at > entry->stored.made->visible_at)
			continue;
		was_enqueued |= other->visit != NULL && is_same_request(call, other);
		has_other |= call_names(other, entry->name) && !is_same_request(call, other);
	}
	return was_enqueued && has_other;
}

/* For an acquire that was refused, or given a new token. */
static void
check_no_grant_to_repeat(const SqlCall *call)
{
	foreach_entry(entry, call->names[0])
	{
		bool stands = entry->attempt == call->attempt && call->padding == 0;

		for (int i = 0; stands && i < call->count; i++)
			stands = was_live_throughout(call, find_entry(call->names[i], entry->token));

		check(!stands || may_be_of_other_request(call, entry) ||
				  (call->answer == ANSWER_WAITING && may_be_put_off(call, entry)) ||
				  call->follows_own_release,
			  RETRY_FINDS_GRANT, "a retry misses %s", describe_entry(entry));
	}
}

/* Whether no other call of its attempt can have arrived before it. */
static bool
arrived_first(const SqlCall *call)
{
	foreach_try(other, call->attempt)
	{
		if (other != call && other->began_at <= call->posted_by)
			return false;
	}
	return !shape_has_large_calls();
}

static void
check_granted(const SqlCall *call, int name)
{
	Entry *entry = note_report(call, name, call->returned);

	check(entry->attempt == call->attempt, ONE_HOLDER, "%s is returned to another holder",
		  describe_entry(entry));
	check(!was_released_by(entry, call->session), ENDED_STAYS_ENDED,
		  "%s is returned to the session that has released it", describe_entry(entry));
	check(call->attempt->first_call != call->attempt->latest_call || !call->ephemeral ||
			  entry->stored.lease->terms.session == call->session->id,
		  ENDS_WITH_SESSION, "%s is not tied to its session", describe_entry(entry));
	check(entry->stored.lease->terms.ttl == call->ttl || !arrived_first(call), FIRST_TERMS_STAND,
		  "%s has the ttl of a retry", describe_entry(entry));
	check_safe(entry->stored.counter_rose, entry, "the rise to the number");
	note_promise(call, entry, call->ttl);
	if (entry->stored.made->visible_at > call->began_at && name == call->names[0])
		check_no_grant_to_repeat(call);
}

/* For a request that enqueue has refused. */
static void
check_refusal_has_cause(const SqlCall *call)
{
	if (call->sqlstate == ERRCODE_DISK_FULL || call->sqlstate == ERRCODE_LF_NO_KEEPER)
		check_error_is_own(call, call->sqlstate);
	else if (call->sqlstate == ERRCODE_LF_NOT_CONFIRMED)
		check(present >= call->began_at + call->ttl, LIVENESS,
			  "%s is refused before its ttl is over", describe_call(call));
	else if (call->sqlstate == ERRCODE_INVALID_PARAMETER_VALUE)
		check(call->attempt->is_varied, RETRY_FINDS_GRANT, "%s is not taken for a repeat",
			  describe_call(call));
	else
		check(call->sqlstate == WITHDRAWN_LATELY, NO_CRASH, "%s is refused with %s",
			  describe_call(call), unpack_sql_state(call->sqlstate));
}

/* The backend itself turns away a repeat of a grant that its transaction has released. */
bool
is_turned_away(const SqlCall *call)
{
	return is_enqueue(call) && call->follows_own_release && call->answer == ANSWER_NO;
}

static void
check_acquire(const SqlCall *call)
{
	const WalRecord *completion = call->run != NO_RUN ? database.run_done[call->run] : NULL;

	if (is_turned_away(call))
		return;
	if (is_enqueue(call))
		check_late_call(call);
	if (call->answer == ANSWER_REFUSED)
	{
		check_refusal_has_cause(call);
		return;
	}
	if (call->answer == ANSWER_NO && call->visit == NULL && may_be_withdrawn(call, present))
		return;
	if (call->answer == ANSWER_DONE)
	{
		check(completion != NULL, RUN_ONCE, "run %d is not complete", call->run);
		check(completion->position <= wal_safe(), REPORTED_IS_SAFE,
			  "run %d is reported before it is safe", call->run);
		return;
	}
	check(completion == NULL || completion->visible_at >= call->began_at ||
			  (call->visit != NULL && call->answer != ANSWER_YES &&
			   server.locked_until[LF_RUNS] >= call->began_at),
		  RUN_ONCE, "run %d is complete, but the call does not say so", call->run);
	for (int i = 0; i < call->count; i++)
	{
		if (call->succeeded[i])
			check_granted(call, call->names[i]);
	}
	if (call->answer == ANSWER_WAITING)
	{
		check_no_grant_to_repeat(call);
		check_waiting(call);
		return;
	}
	if (call->answer == ANSWER_NO)
	{
		check_no_grant_to_repeat(call);
		check_refusal(call);
	}
	check_turn(call);
}

/* One batch may make it unclaimed, answer the watch, and make it stand again for another call. */
static bool
may_be_hidden_from(const SqlCall *watch, const Entry *entry)
{
	if (!entry->attempt->is_enqueued ||
		(entry->is_reported && entry->reported_at < watch->began_at))
		return false;
	foreach_try(call, entry->attempt)
	{
		if ((call != entry->attempt->first_call && call->ended_at >= watch->began_at) ||
			(call->answer == ANSWER_FAILED && is_named_since(entry, watch->began_at)))
			return true;
	}
	return false;
}

static void
check_watch(const SqlCall *call)
{
	check(call->returned != call->token || present >= call->began_at + call->wait, LIVENESS,
		  "a watch returns early with no news");
	if (call->returned != 0)
	{
		const Entry *entry = note_report(call, call->names[0], call->returned);

		check_safe(entry->stored.made->position, entry, "the grant");
	}
	foreach_entry(entry, call->names[0])
	{
		if (entry->token > call->returned && entry->stored.made != NULL &&
			Max(entry->stored.made->visible_at, entry->stored.unclaimed_until) < call->began_at &&
			!may_be_hidden_from(call, entry))
			check_end_reported(call, entry);
	}
}

static void
defer_release(Session *session, Entry *entry)
{
	MemoryContext caller_context = MemoryContextSwitchTo(TopTransactionContext);

	session->releases = lappend(session->releases, entry);
	MemoryContextSwitchTo(caller_context);
}

static void
check_token_call(const SqlCall *call, int name, bool succeeded)
{
	Entry *entry = find_entry(name, call->token);

	if (succeeded && call->verb == VERB_RENEW)
	{
		(void) note_report(call, name, call->token);
		note_promise(call, entry, call->ttl != 0 ? call->ttl : entry->stored.lease->terms.ttl);
	}
	else if (succeeded && call->verb == VERB_IS_HELD)
	{
		(void) note_report(call, name, call->token);
		check_still_primary(call);
	}
	else if (succeeded && call->is_deferred)
		defer_release(call->session, entry);
	else if (entry != NULL)
		check_end_reported(call, entry);
}

static void
trace_answer(const SqlCall *call)
{
	static const char *const words[] = {"", "yes", "no", "done", "waiting", "refused"};

	if (call->answer == ANSWER_WAITING)
		trace("-> waiting in place %d, for %.3f s", call->reported_place, call->retry_in);
	else
		trace(call->returned != 0 ? "-> %s, token %lld" : "-> %s", words[call->answer],
			  (long long) call->returned);
}

static void
check_answer(const SqlCall *call)
{
	if (call->verb == VERB_ACQUIRE)
		check_acquire(call);
	else if (call->verb == VERB_WITHDRAW)
		check_withdrawal(call);
	else if (call->verb == VERB_COMPLETE)
		check_complete(call);
	else if (call->verb == VERB_FINISH)
		check_finish(call);
	else if (call->verb == VERB_WATCH)
		check_watch(call);
	else if (call->verb == VERB_PING || call->verb == VERB_ADVANCE)
	{
		check_still_primary(call);
		note_token_returned(call->token);
	}
	else
	{
		for (int i = 0; i < call->count; i++)
			check_token_call(call, call->names[i], call->succeeded[i]);
	}
}

static void
call_ends(SqlCall *call)
{
	call->session->call = NULL;
	call->ended_at = present;
	call->is_asleep = false;
}

void
statement_ends(SqlCall *first)
{
	foreach_request(call, first)
	{
		call_ends(call);
		trace_answer(call);
		if (call->answer == ANSWER_WAITING)
			inherit_place(call);
	}
	foreach_request(call, first) check_answer(call);
	if (is_enqueue(first))
		check_sleep(first->visit);

	/* The backend may have answered a request by itself. */
	if (first->visit == NULL || !first->follows_own_release)
		note_places(first);
}

void
statement_fails(Session *session)
{
	foreach_request(call, session->call)
	{
		call_ends(call);
		call->answer = ANSWER_FAILED;
	}
}

/* Its work has just become visible, or never will. */
void
transaction_ends(Session *session, bool is_commit)
{
	const Entry *guarded = session->guarded;
	const ListCell *cell;

	if (session->has_work)
		trace("%s its work", is_commit ? "has committed" : "rolls back");
	if (guarded != NULL && is_commit)
		check(
			!guarded->stored.is_superseded &&
				(is_live(guarded) || guarded->stored.ended->visible_at >= session->commit_began_at),
			NO_STALE_COMMIT, "a transaction commits under %s", describe_entry(guarded));
	foreach(cell, session->releases)
		((Entry *) lfirst(cell))->may_be_released = true;
}

/* Its callbacks have run. */
void
transaction_has_ended(Session *session)
{
	const ListCell *cell;

	foreach(cell, session->releases)
	{
		Entry *entry = lfirst(cell);

		entry->released_by = session;
		entry->released_at = present;
	}
	if (session->guarded != NULL)
		guarded_commit_ended_at = present;
	session->releases = NIL;
	session->guarded = NULL;
	session->has_work = false;
	session->commit_began_at = 0;
}
