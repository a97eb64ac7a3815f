/*
 * grants.c
 *		How grants begin, go on and end, in a batch.
 *
 * Every grant ends in record_end, which writes the history and the attempts, and
 * applies the policy's delay.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"

#include "lock/keeper/claims.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"
#include "lock/model/policies.h"

/* After so many rows, a batch reads no other crowded lock. Those stay in memory once read. */
#define CROWDED_ROWS_PER_BATCH 5000

static void
hold_back_until(Batch *batch, Lock *lock, Grant *grant, TimestampTz until)
{
	lease_close(&grant->lease, until, batch->at.now);
	batch_note_change(batch, grant);
	queue_wake_for_change(batch->keeper, lock);
	if (grant->lease.expires_at == LEASE_ENDED)
		lock_retire_grant(&batch->keeper->cache, lock, grant);
	else
	{
		holders_note_hold(&lock->holders);
		lock->next_end = Min(lock->next_end, until);
	}
}

void
grant_lift_hold(Batch *batch, Lock *lock, Grant *grant)
{
	Assert(grant->lease.released);
	hold_back_until(batch, lock, grant, LEASE_ENDED);
}

bool
try_to_lock_runs(void)
{
	return ConditionalLockRelationOid(lf_relation_oid(LF_RUNS), RowExclusiveLock);
}

void
look_for_completion(Grant *grant)
{
	RunRecord record;

	if (grant->completed_at == 0 && grant->lease.run[0] != '\0' && try_to_lock_runs() &&
		runs_find(grant->name, grant->lease.run, &record) && record.token == grant->lease.token)
		grant->completed_at = record.completed_at;
}

/* A grant that nobody was told of is no attempt. */
static bool
is_attempt(Keeper *keeper, const Lease *lease, EndReason reason)
{
	return lease->run[0] != '\0' && !lease->unclaimed && reason != END_WITHDRAWN &&
		   (reason != END_EXPIRED || !claims_are_silent_on(keeper, lease->token));
}

/* After a release, the lock is held back until the given time. */
static void
record_end(Batch *batch, Lock *lock, Grant *grant, Ending ending, TimestampTz hold_until)
{
	const Policy *policy = policy_for(lock->name);
	Lease *lease = &grant->lease;
	bool by_holder = ending.reason == END_RELEASED;
	int64 delay = lease->unclaimed ? 0 : policy->delay;
	int64 *token = palloc(sizeof(int64));

	Assert(!lease->released);
	if (lease->unclaimed && ending.reason == END_EXPIRED)
		ending.reason = END_WITHDRAWN;
	ending.renewed_at = lease_renewed_at(lease);
	batch->risk = RISK_HISTORY;
	if (batch->writes_journals && batch->history_rows > 0 && (!by_holder || policy->full_history))
		history_append(&batch->history, grant, &ending);
	if (batch->writes_journals && is_attempt(batch->keeper, lease, ending.reason))
	{
		look_for_completion(grant);
		attempts_append(&batch->attempts, grant, &ending);
	}
	batch->risk = RISK_NONE;
	batch->counts[ending.reason == END_EXPIRED ? LF_STAT_EXPIRATIONS : LF_STAT_RELEASES]++;

	*token = lease->token;
	lock->just_ended = lappend(lock->just_ended, token);
	lease->delayed = !by_holder && delay > 0;
	hold_back_until(batch, lock, grant, by_holder ? hold_until : ending.at + delay);
}

void
grant_end(Batch *batch, Lock *lock, Grant *grant, EndReason reason, const Call *call)
{
	const Arguments *arguments = &call->arguments;
	Ending ending = {.reason = reason, .at = batch->at.now, .detail = call_detail(call)};

	if (reason == END_FORCED)
		ending.by = GetUserNameFromId(arguments->terms.owner, true);
	record_end(batch, lock, grant, ending,
			   arguments->is_failure
				   ? ending.at + arguments->min_hold
				   : lease_min_hold_end(&grant->lease, arguments->min_hold, ending.at));
}

void
grant_end_in_background(Batch *batch, Lock *lock, Grant *grant, EndReason reason, const Call *call)
{
	batch->must_flush |= grant->lease.terms.durable;
	grant_end(batch, lock, grant, reason, call);
}

/*
 * A lease with grace that has run out is in doubt until a later batch has been
 * confirmed, because an outage may have begun before its end. Meanwhile it keeps
 * its place, and only the calls that concern it wait. So do the leases of a
 * crowded lock that are more than the batch may end.
 */
static void
expire_grants(Batch *batch, Lock *lock)
{
	TimestampTz well_at = batch->keeper->mailbox->service.well_at;
	int ended = 0;

	lock->next_end = NEVER;
	lock->has_doubt = false;

	/* The loop runs backwards, because a grant that ends leaves the list. */
	for (int position = list_length(lock->holders.grants) - 1; position >= 0; position--)
	{
		Grant *grant = list_nth(lock->holders.grants, position);
		const Lease *lease = &grant->lease;

		if (!lease_is_over(lease, batch->at))
			lock->next_end = Min(lock->next_end, lease_end(lease, batch->at));
		else if (lease_outlives_outage_since(lease, batch->at, well_at))
			lock->has_doubt = batch->wants_probe = true;
		else if (ended++ > 0 && batch->allowance-- <= 0)
			lock->has_doubt = true;
		else if (lease->released)
			grant_lift_hold(batch, lock, grant);
		else
			record_end(batch, lock, grant,
					   (Ending){.reason = END_EXPIRED, .at = lease_end(lease, batch->at)},
					   LEASE_ENDED);
	}
	if (lock->has_doubt)
		lock->next_end = batch->at.now + 1;
}

/* A restore may bring grants that do not fit beside newer ones. The highest tokens stay. */
static void
withdraw_surplus(Batch *batch, Lock *lock)
{
	int capacity = LF_MAX_HOLDERS;
	int kept = 0;

	for (int position = list_length(lock->holders.grants) - 1; position >= 0; position--)
	{
		Grant *grant = list_nth(lock->holders.grants, position);
		int with_it = Min(capacity, terms_capacity(&grant->lease.terms));

		if (grant->lease.released)
			continue;
		if (kept < with_it)
		{
			capacity = with_it;
			kept++;
		}
		else
			record_end(batch, lock, grant, (Ending){.reason = END_WITHDRAWN, .at = batch->at.now},
					   LEASE_ENDED);
	}
}

static bool
lock_is_current(const Batch *batch, const Lock *lock)
{
	return lock->version == batch->version && batch->at.now < lock->next_end;
}

Lock *
batch_lock(Batch *batch, Lock *lock)
{
	bool is_unread = lock->version != batch->version;

	batch_check_out(batch, lock);
	if (is_unread)
	{
		lock_read_rows(&batch->keeper->cache, lock, &batch->store, batch->version);
		if (lock_rows(lock) > CROWDED_LOCK_GRANTS)
			batch->crowded_rows_read += lock_rows(lock);
		queue_wake_for_change(batch->keeper, lock);
	}
	if (!lock_is_current(batch, lock))
		expire_grants(batch, lock);
	if (is_unread)
		withdraw_surplus(batch, lock);
	Assert(lock_is_current(batch, lock));
	return lock;
}

static bool
is_crowded_in_table(Store *store, const char *name)
{
	Grant row;
	int rows = 0;

	store_seek(store, name);
	while (rows <= CROWDED_LOCK_GRANTS && store_next(store, &row))
		rows++;
	return rows > CROWDED_LOCK_GRANTS;
}

bool
batch_try_lock(Batch *batch, Lock *lock)
{
	batch_check_out(batch, lock);
	if (lock->version != batch->version && batch->crowded_rows_read >= CROWDED_ROWS_PER_BATCH &&
		is_crowded_in_table(&batch->store, lock->name))
		return false;
	(void) batch_lock(batch, lock);
	return true;
}

bool
lock_admits(Batch *batch, Lock *lock, const Terms *terms)
{
	if (!lock_is_current(batch, lock))
		(void) batch_lock(batch, lock);
	return holders_admit(&lock->holders, terms);
}

bool
grant_is_permitted(Batch *batch, Lock *lock, const Terms *terms)
{
	GuardWatch *guards = &batch->keeper->guards;
	const ListCell *cell;

	Assert(lock->checked_out);
	foreach(cell, lock->just_ended)
		guards_add_tombstone(guards, lock->name, *(const int64 *) lfirst(cell));
	lock->just_ended = NIL;
	return guards_permit_grant(guards, lock->name, &lock->holders, terms);
}

Grant *
grant_make(Batch *batch, Lock *lock, const Terms *terms, int64 token)
{
	Grant *grant;

	Assert(holders_admit(&lock->holders, terms) && lock->just_ended == NIL);
	grant = lock_add_grant(&batch->keeper->cache, lock, terms, token, batch->at.now);
	batch_note_change(batch, grant);
	lock->granted = true;
	batch->counts[LF_STAT_GRANTS]++;
	queue_wake_all(batch->keeper, &lock->watchers);
	return grant;
}

/* The lease may now end sooner, and watchers may see another holder. */
static void
note_new_lease(Batch *batch, Lock *lock, Grant *grant)
{
	lock->next_end = Min(lock->next_end, grant->lease.expires_at);
	batch_note_change(batch, grant);
	queue_wake_for_change(batch->keeper, lock);
}

void
grant_unclaim(Batch *batch, Lock *lock, Grant *grant, TimestampTz until)
{
	lease_unclaim(&grant->lease, until, batch->at.now);
	note_new_lease(batch, lock, grant);
}

void
grant_claim(Batch *batch, Lock *lock, Grant *grant, int64 ttl)
{
	lease_claim(&grant->lease, ttl, batch->at.now);
	note_new_lease(batch, lock, grant);
}

void
grant_renew(Batch *batch, Grant *grant, int64 ttl)
{
	lease_renew(&grant->lease, ttl, batch->at);
	batch_note_change(batch, grant);
	batch->counts[LF_STAT_RENEWALS] += grant->lease.acquired_at != batch->at.now;
}

void
grant_report(Batch *batch, Call *call, Lock *lock, Grant *grant, Proof proof)
{
	Lease *lease = &grant->lease;
	Reply *reply = &call->reply;
	TimestampTz end = lease_end(lease, batch->at);

	Assert(lease_is_live(lease, batch->at));

	/* Whoever has read this token in a view makes the grant stand, but starts no lease. */
	if (lease->unclaimed)
	{
		lease->unclaimed = false;
		note_new_lease(batch, lock, grant);
	}
	if (reply->token == 0)
	{
		reply->expires_at = end;
		strlcpy(reply->holder, lease->terms.holder, sizeof(reply->holder));
	}
	reply->token = Max(reply->token, lease->token);
	reply->expires_at = Min(reply->expires_at, end);
	reply->ephemeral |= lease->terms.session == call->arguments.terms.session;
	require_proof(call, proof);

	/* The token may come from a rise that the quorum lacks. After a start, any token may. */
	if (lease->acquired_at > batch->keeper->mailbox->service.well_at)
		require_proof(call, tokens_proof(batch));
}
