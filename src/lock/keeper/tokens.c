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

#include "lock/keeper/origin.h"
#include "lock/keeper/tokens.h"

#define LEAP INT64CONST(10000000000)
#define BLOCK_SIZE 10000

/* Well under the 2.8 hours that a leap is worth. */
#define RISE_INTERVAL USECS_PER_HOUR

static Origin origin;
static Oid sequence;
static int64 block_next = 1;
static int64 block_last;

static void
set_sequence(int64 value)
{
	DirectFunctionCall2(setval_oid, ObjectIdGetDatum(sequence), Int64GetDatum(value));
}

static int64
read_sequence(void)
{
	return nextval_internal(sequence, false) - 1;
}

/* Draws nothing. After setval(..., false) the sequence has no last value, and this gives 0. */
static int64
peek_at_sequence(void)
{
	LOCAL_FCINFO(call, 1);
	Datum last_value;

	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){.value = ObjectIdGetDatum(sequence)};
	last_value = pg_sequence_last_value(call);
	return call->isnull ? 0 : DatumGetInt64(last_value);
}

/* A restore may have set the sequence under us. */
static bool
block_has_tokens(void)
{
	return block_next <= block_last && peek_at_sequence() == block_last;
}

/* Whoever has set the sequence back, our own tokens keep rising. */
static int64
draw_from_sequence(void)
{
	int64 value = nextval_internal(sequence, false);

	if (value >= block_next)
		return value;
	set_sequence(block_next);
	return block_next;
}

/* Never lowers the counter, and returns it. */
static int64
raise_counter(int64 above)
{
	if (block_has_tokens() && above < block_last)
		block_next = Max(block_next, above + 1);
	else
	{
		int64 counter = read_sequence();

		block_last = Max(Max(counter, above), block_next - 1);
		block_next = block_last + 1;
		set_sequence(block_last);
	}
	return block_next - 1;
}

static int64
rise_and_record(Batch *batch, int64 at_least, TimestampTz now)
{
	Origin last = origin_read(now);
	int64 projection = origin_projection(last, now);
	int64 leap = last.leaps_owed * LEAP;
	int64 counter = raise_counter(Max(projection, at_least));

	if (leap > 0)
	{
		counter = raise_counter(counter + leap);
		ereport(LOG, errmsg("lockfence advanced its tokens by %lld", (long long) leap),
				errdetail("The database has been promoted, recovered, restored or upgraded."));
	}
	origin = origin_write(counter, now);
	batch->must_flush = batch->changes_durable_grant = true;
	batch->mailbox->counter_rose_at = batch->at.now;
	return counter;
}

static bool
try_to_lock_origin(void)
{
	return ConditionalLockRelationOid(lf_relation_oid(LF_ORIGIN), RowExclusiveLock);
}

/* A restore adds its row to the record, and later sets the sequence back. */
static bool
has_moved_or_been_restored(void)
{
	return origin.leaps_owed > 0 || peek_at_sequence() < origin.counter;
}

/*
 * A database that was created since the server started has missed nothing, and
 * begins at 1. But one that has tokens before its first keeper is a copy of another.
 */
static bool
has_just_started(const Mailbox *mailbox)
{
	bool is_new = peek_at_sequence() == 0 && origin.recorded_at >= PgStartTime;

	return mailbox->well_at == DT_NOBEGIN && !is_new;
}

/* A record from the future would keep the next start from rising. */
static bool
record_is_outdated(TimestampTz now)
{
	return now < origin.recorded_at ||
		   (origin.counter > 0 && origin.recorded_at <= now - RISE_INTERVAL);
}

void
tokens_review(Batch *batch)
{
	static uint64 origin_version;
	uint64 version = lf_relation_version(LF_ORIGIN);
	TimestampTz now = GetCurrentTimestamp();
	bool is_first = origin_version == 0;

	/* A new keeper cannot serve without the record, so it alone waits for the table. */
	if (!is_first &&
		((version == origin_version && !record_is_outdated(now)) || !try_to_lock_origin()))
		return;
	sequence = lf_relation_oid(LF_TOKENS);
	origin = origin_read(now);
	origin_version = version;
	if (has_moved_or_been_restored() || record_is_outdated(now) ||
		(is_first && has_just_started(batch->mailbox)))
		(void) rise_and_record(batch, 0, now);
}

Proof
tokens_proof(const Batch *batch)
{
	const Mailbox *mailbox = batch->mailbox;

	return mailbox->well_at >= mailbox->counter_rose_at ? PROOF_NONE : PROOF_DURABLE_COMMITS;
}

int64
tokens_next(Batch *batch, bool durable)
{
	if (!block_has_tokens())
	{
		batch->must_flush = true;
		block_next = block_last = draw_from_sequence();
		if (!durable)
		{
			block_last += BLOCK_SIZE - 1;
			set_sequence(block_last);
		}
	}
	return block_next++;
}

/* A counter that gets ahead of the time is recorded, or a later snapshot would fall short of it. */
bool
tokens_advance(Batch *batch, int64 above, int64 *counter)
{
	TimestampTz now = GetCurrentTimestamp();

	if (above <= origin_projection(origin, now))
		*counter = raise_counter(above);
	else if (try_to_lock_origin())
		*counter = rise_and_record(batch, above, now);
	else
		return false;
	return true;
}
