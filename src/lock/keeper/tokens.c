/*
 * tokens.c
 *		The token counter.
 *
 * No token above the sequence's value on disk is ever given out. A durable
 * grant's commit sees to that by itself. For the others, which wait for no
 * disk, a block of tokens is reserved ahead; while it lasts, all grants draw
 * from it, to stay in order. What is left of it dies with the keeper.
 *
 * A database that has gone back in time has missed tokens that were issued, and
 * a server cannot tell a restored disk from a crash. So after each start the
 * counter rises past all that any copy can have issued since it was recorded.
 *
 * After a promotion or a restore it leaps on top of that, to get ahead of the
 * old server, which may still run. That server's counter rises with the time
 * too, so ours rises every hour to keep the lead. No token is reported until the
 * quorum has confirmed a rise, which a deposed primary cannot get.
 */
#include "postgres.h"

#include "commands/sequence.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "lock/keeper/tokens.h"

#define LEAP INT64CONST(10000000000)
#define BLOCK_SIZE 10000

/* This must be well under the 2.8 hours that a leap is worth. */
#define RISE_INTERVAL USECS_PER_HOUR

static void
set_sequence(const Tokens *tokens, int64 value)
{
	DirectFunctionCall2(setval_oid, ObjectIdGetDatum(tokens->sequence), Int64GetDatum(value));
}

/* This draws nothing. After setval(..., false) the sequence has no last value, and it gives 0. */
static int64
peek_at_sequence(const Tokens *tokens)
{
	LOCAL_FCINFO(call, 1);
	Datum last_value;

	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){.value = ObjectIdGetDatum(tokens->sequence)};
	last_value = pg_sequence_last_value(call);
	return call->isnull ? 0 : DatumGetInt64(last_value);
}

/* A restore may have set the sequence under us. */
static bool
block_has_tokens(const Tokens *tokens)
{
	return tokens->last < tokens->reserved && peek_at_sequence(tokens) == tokens->reserved;
}

/* Returns the counter, which it never lowers. */
static int64
raise_counter(Tokens *tokens, int64 above)
{
	if (!block_has_tokens(tokens) || above >= tokens->reserved)
	{
		int64 drawn = nextval_internal(tokens->sequence, false) - 1;

		tokens->reserved = tokens->last = Max(Max(drawn, above), tokens->last);
		set_sequence(tokens, tokens->reserved);
	}
	tokens->last = Max(tokens->last, above);
	return tokens->last;
}

static int64
rise_and_record(Batch *batch, int64 at_least)
{
	Tokens *tokens = &batch->keeper->tokens;
	Origin last = origin_read(batch->wall_time);
	int64 projection = origin_projection(last, batch->wall_time);
	int64 leap = last.leaps_owed * LEAP;
	int64 counter = raise_counter(tokens, Max(projection, at_least));

	if (leap > 0)
	{
		counter = raise_counter(tokens, counter + leap);
		ereport(LOG, errmsg("lockfence advanced its tokens by %lld", (long long) leap),
				errdetail("The database has been promoted, recovered, restored or upgraded."));
	}
	tokens->origin = origin_write(counter, batch->wall_time);
	batch->must_flush = batch->changes_durable_grant = true;
	batch->keeper->mailbox->counter_rose_at = batch->at.now;
	return counter;
}

static bool
try_to_lock_origin(void)
{
	return ConditionalLockRelationOid(lf_relation_oid(LF_ORIGIN), RowExclusiveLock);
}

/* A restore adds its row to the record, and later sets the sequence back. */
static bool
has_moved_or_been_restored(const Tokens *tokens)
{
	return tokens->origin.leaps_owed > 0 || peek_at_sequence(tokens) < tokens->origin.counter;
}

/*
 * A database that was created since the server started has missed nothing, and
 * begins at 1. But one that has tokens before its first keeper is a copy of another.
 */
static bool
has_just_started(const Keeper *keeper)
{
	const Tokens *tokens = &keeper->tokens;
	bool is_new = peek_at_sequence(tokens) == 0 && tokens->origin.recorded_at >= PgStartTime;

	return keeper->mailbox->service.well_at == DT_NOBEGIN && !is_new;
}

/* A record from the future would keep the next start from rising. */
static bool
is_outdated(Origin origin, TimestampTz now)
{
	return now < origin.recorded_at ||
		   (origin.counter > 0 && origin.recorded_at <= now - RISE_INTERVAL);
}

void
tokens_review(Batch *batch)
{
	Tokens *tokens = &batch->keeper->tokens;
	uint64 version = lf_relation_version(LF_ORIGIN);
	bool is_first = tokens->origin_version == 0;
	bool is_due =
		version != tokens->origin_version || is_outdated(tokens->origin, batch->wall_time);

	/* A new keeper cannot serve without the record, so it alone waits for the table. */
	if (!is_first && (!is_due || !try_to_lock_origin()))
		return;
	tokens->sequence = lf_relation_oid(LF_TOKENS);
	tokens->origin = origin_read(batch->wall_time);
	tokens->origin_version = version;
	if (has_moved_or_been_restored(tokens) || is_outdated(tokens->origin, batch->wall_time) ||
		(is_first && has_just_started(batch->keeper)))
		(void) rise_and_record(batch, 0);
}

Proof
tokens_proof(const Batch *batch)
{
	const Mailbox *mailbox = batch->keeper->mailbox;

	return mailbox->service.well_at >= mailbox->counter_rose_at ? PROOF_NONE
																: PROOF_DURABLE_COMMITS;
}

/* Keepers that die in quick succession waste blocks, which must not outrun the time either. */
static int64
end_of_block(const Batch *batch, int64 first)
{
	int64 projection = origin_projection(batch->keeper->tokens.origin, batch->wall_time);

	return Max(first, Min(first + BLOCK_SIZE - 1, projection));
}

int64
tokens_next(Batch *batch, bool durable)
{
	Tokens *tokens = &batch->keeper->tokens;
	int64 drawn;

	if (block_has_tokens(tokens))
		return ++tokens->last;

	/* Whoever has set the sequence back, our own tokens keep rising. */
	drawn = nextval_internal(tokens->sequence, false);
	tokens->last = Max(drawn, tokens->last + 1);
	tokens->reserved = durable ? tokens->last : end_of_block(batch, tokens->last);
	if (tokens->reserved != drawn)
		set_sequence(tokens, tokens->reserved);
	batch->must_flush = true;
	return tokens->last;
}

/* A counter that gets ahead of the time is recorded, or a later snapshot would fall short of it. */
bool
tokens_advance(Batch *batch, int64 above, int64 *counter)
{
	Tokens *tokens = &batch->keeper->tokens;

	if (above <= origin_projection(tokens->origin, batch->wall_time))
		*counter = raise_counter(tokens, above);
	else if (try_to_lock_origin())
		*counter = rise_and_record(batch, above);
	else
		return false;
	return true;
}
