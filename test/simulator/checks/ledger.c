/*
 * ledger.c
 *		Follows each grant through the commits, and checks the table after each.
 */
#include "postgres.h"

#include "test/simulator/report.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/run.h"
#include "test/simulator/checks/checks.h"

Entry *newest_entry[MAX_NAMES];

static int64 highest_returned;
static XLogRecPtr counter_rose;

Entry *
find_entry(int name, int64 token)
{
	foreach_entry(entry, name)
	{
		if (entry->token == token)
			return entry;
	}
	return NULL;
}

/* A message may describe two. */
const char *
describe_entry(const Entry *entry)
{
	static char buffers[2][64];
	static int turn;
	char *words = buffers[turn++ % 2];

	sprintf(words, "token %lld of n%d (a%d)", (long long) entry->token, entry->name,
			entry->attempt->number);
	return words;
}

void
note_token_returned(int64 token)
{
	highest_returned = Max(highest_returned, token);
}

static bool
was_asked_for(const Entry *entry, const Terms *terms)
{

	foreach_try(call, entry->attempt)
	{
		if (call_names(call, entry->name) && terms->shared == (call->form == FORM_SHARED) &&
			(!terms->shared || terms->max_holders == call->limit) && terms->grace == call->grace)
			return true;
	}
	return false;
}

static void
check_new_grant(const Entry *entry, const Lease *lease)
{
	int run = run_of(entry);

	trace("grants %s until %.6f%s", describe_entry(entry), seconds(lease->expires_at),
		  lease->unclaimed ? ", unclaimed" : "");
	check(entry->token > highest_returned, TOKENS_RISE, "%s is granted after %lld was returned",
		  describe_entry(entry), (long long) highest_returned);
	check(was_asked_for(entry, &lease->terms), ONE_HOLDER, "nobody asked for the terms of %s",
		  describe_entry(entry));
	check(run == NO_RUN || database.run_done[run] == NULL, RUN_ONCE,
		  "%s is granted for a run that is complete", describe_entry(entry));
	check(lease->acquired_at >= entry->attempt->first_call->began_at &&
			  lease->acquired_at <= present,
		  LEASE_IS_KEPT, "%s does not begin when it is granted", describe_entry(entry));
	entry->attempt->last_granted_at = present;
}

static void
check_change(const Entry *entry, const Lease *lease)
{
	const Lease *before = entry->stored.lease;

	/* One batch may find it unclaimed or make it so, and then claim it. */
	bool may_start_over = entry->attempt->is_enqueued && !entry->is_reported;

	check(entry->stored.ended == NULL, ENDED_STAYS_ENDED, "%s comes back", describe_entry(entry));
	check(lease->expires_at >= before->expires_at || may_start_over, LEASE_IS_KEPT,
		  "%s is shortened", describe_entry(entry));
	check(lease->terms.ttl == before->terms.ttl && lease->terms.grace == before->terms.grace &&
			  lease->terms.max_holders == before->terms.max_holders,
		  FIRST_TERMS_STAND, "the terms of %s change", describe_entry(entry));
	check(lease->terms.session == 0 || lease->terms.session == before->terms.session,
		  ENDS_WITH_SESSION, "%s is tied to a session after its grant", describe_entry(entry));
	check(!lease->unclaimed || !entry->is_reported, REPORTED_STANDS, "%s becomes unclaimed",
		  describe_entry(entry));
	if (before->unclaimed && !lease->unclaimed)
		check_claim_has_call(entry);
	if (lease->unclaimed != before->unclaimed)
		trace("marks %s as %s until %.6f", describe_entry(entry),
			  lease->unclaimed ? "unclaimed" : "claimed", seconds(lease->expires_at));
	else if (lease->expires_at > before->expires_at)
		trace("renews %s until %.6f", describe_entry(entry), seconds(lease->expires_at));
}

/* A call that has the token from a view makes an unclaimed grant stand, with the end that it had.
 */
static void
check_length(const Entry *entry, const Lease *lease)
{
	int64 longest = shape.longest_ttl + (lease->terms.grace > 0 ? SECONDS(30) : 0);

	if (lease->unclaimed)
		check_lapse(entry, lease->expires_at);
	else if (lease->expires_at > present + longest)
		check(entry->attempt->is_enqueued && is_named_since(entry, 0) &&
				  lease->expires_at <= present + PLACE_LIFE,
			  LEASE_IS_KEPT, "%s is stretched", describe_entry(entry));
}

static Entry *
note_live_lease(const Row *row, const WalRecord *record, bool is_replay)
{
	const Lease *lease = &row->lease;
	Entry *entry = find_entry(row->name, lease->token);
	Term *term = arena_new(Term);

	if (entry == NULL)
	{
		entry = arena_new(Entry);
		*entry =
			(Entry){.name = row->name, .token = lease->token, .older = newest_entry[row->name]};
		newest_entry[row->name] = entry;
	}
	if (entry->stored.made == NULL)
	{
		entry->attempt = attempt_of(lease->terms.holder);
		entry->is_shared = lease->terms.shared;
		entry->stored.made = record;
		entry->stored.counter_rose = counter_rose;
		if (!is_replay)
			check_new_grant(entry, lease);
	}
	else if (!is_replay)
		check_change(entry, lease);
	if (!is_replay)
		check_length(entry, lease);

	*term = (Term){lease->expires_at, record->position, lease->unclaimed, entry->stored.terms};
	entry->stored.terms = term;
	entry->stored.lease = lease;
	if (lease->complete_was_called && entry->stored.noted == NULL)
		entry->stored.noted = record;
	entry->stored.blocks_until = lease->expires_at + (lease->unclaimed ? 0 : lease->terms.grace);
	entry->stored.unclaimed_until =
		lease->unclaimed ? NEVER : Min(entry->stored.unclaimed_until, record->visible_at);
	return entry;
}

static void
note_ending(const Change *change, const WalRecord *record, bool is_replay)
{
	Entry *entry = note_live_lease(change->row, record, is_replay);

	entry->stored.ended = record;
	entry->stored.ending = change->ending;
	entry->stored.blocks_until = Min(entry->stored.blocks_until, record->visible_at);
	if (!is_replay)
		check_ending(entry);
}

static void
note_ending_without_history(Entry *entry, const WalRecord *record, bool is_replay)
{
	entry->stored.ended = record;
	entry->stored.ending.at = record->visible_at;
	entry->stored.lacks_history = true;
	if (is_replay)
		return;
	trace("ends %s without history", describe_entry(entry));
	check(has_had_error(ANY_NAME, server.started_at), LEASE_IS_KEPT, "%s ends without a reason",
		  describe_entry(entry));
	check_ending(entry);
}

static void
note_row(const Change *change, const WalRecord *record, bool is_replay)
{
	const Row *old = database.rows[change->number];
	const Row *row = change->row;
	Entry *entry;

	if (row != NULL && !row->lease.released)
		(void) note_live_lease(row, record, is_replay);
	if (old == NULL ||
		(row != NULL && !row->lease.released && row->lease.token == old->lease.token))
		entry = NULL;
	else
		entry = find_entry(old->name, old->lease.token);
	if (entry != NULL)
	{
		if (is_live(entry))
			note_ending_without_history(entry, record, is_replay);
		entry->stored.blocks_until = Min(entry->stored.blocks_until, record->visible_at);
	}

	/* A min_hold keeps the lock after the grant has ended. */
	if (row != NULL && row->lease.released && row->lease.expires_at != LEASE_ENDED)
		find_entry(row->name, row->lease.token)->stored.blocks_until = row->lease.expires_at;
}

void
ledger_note_commit(const WalRecord *record, bool is_replay)
{
	if (!is_replay && record->changes != NULL)
		trace("commits at %d", (int) record->position);
	for (const Change *change = record->changes; change != NULL; change = change->next)
	{
		if (change->kind == CHANGE_ORIGIN)
			counter_rose = record->position;
		else if (change->kind == CHANGE_HISTORY)
			note_ending(change, record, is_replay);
	}
	for (const Change *change = record->changes; change != NULL; change = change->next)
	{
		if (change->kind == CHANGE_ROW)
			note_row(change, record, is_replay);
	}
}

static int
capacity_of(const Lease *lease)
{
	if (lease->released)
		return 0;
	return !lease->terms.shared			  ? 1
		   : lease->terms.max_holders > 0 ? lease->terms.max_holders
										  : INT_MAX;
}

/* For a lock that has just been granted. */
static void
check_holders(int name)
{
	int capacity = INT_MAX;
	int count = 0;

	for (int slot = 0; slot < database.slots; slot++)
	{
		const Row *row = database.rows[slot];

		if (row != NULL && row->name == name && row->lease.expires_at != LEASE_ENDED)
		{
			count++;
			capacity = Min(capacity, capacity_of(&row->lease));
		}
	}
	check(count <= capacity, ONE_HOLDER, "n%d has %d holders, and room for %d", name, count,
		  capacity);
	foreach_entry(entry, name)
	{
		if (entry->stored.ended != NULL && count >= Min(capacity, capacity_of(entry->stored.lease)))
			entry->stored.is_superseded = true;
	}
}

void
ledger_check_table(const WalRecord *record)
{
	for (const Change *change = record->changes; change != NULL; change = change->next)
	{
		const Row *row = change->row;
		const Entry *entry = change->kind == CHANGE_ROW && row != NULL && !row->lease.released
								 ? find_entry(row->name, row->lease.token)
								 : NULL;

		if (change->kind == CHANGE_RUN)
			check_record(change);
		else if (change->kind == CHANGE_ATTEMPT)
			check_attempt(change, record);
		if (entry == NULL || entry->stored.made != record)
			continue;
		check_holders(row->name);
		check_grant_has_place(entry);
		check_no_place_is_passed(entry);
	}
}

void
ledger_forget_table(void)
{
	counter_rose = InvalidXLogRecPtr;
	for (int name = 0; name < MAX_NAMES; name++)
	{
		foreach_entry(entry, name)
			entry->stored = (Stored){0};
	}
}

/* Whatever had to be safe was checked when it was reported. The rest may be gone now. */
void
ledger_excuse_losses(void)
{
	for (int name = 0; name < MAX_NAMES; name++)
	{
		foreach_entry(entry, name)
		{
			entry->released_by = NULL;
			entry->complete_has_returned &= entry->stored.noted != NULL;
			if (entry->stored.unclaimed_until == NEVER)
			{
				entry->is_reported = false;
				entry->promised_until = 0;
			}
			if (entry->stored.made != NULL)
				entry->promised_until = Min(entry->promised_until, entry->stored.lease->expires_at);
		}
	}
}
