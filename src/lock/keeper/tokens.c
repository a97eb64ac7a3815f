/*
 * tokens.c
 *		The token counter.
 *
 * No token above the sequence's value on disk is ever given out. A durable
 * grant's commit sees to that by itself. For the others, which wait for no
 * disk, a block of tokens is reserved ahead; while it lasts, all grants draw
 * from it, to stay in order. What is left of it dies with the keeper.
 *
 * A promoted standby, a recovered backup and a restored dump may each have
 * missed tokens that were issued. So when the keeper finds that the database
 * has moved, it first leaps over all that it can have missed.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "commands/sequence.h"
#include "executor/spi.h"
#include "utils/fmgrprotos.h"

#include "common/shared.h"
#include "lock/keeper/tokens.h"

#define LEAP INT64CONST(10000000000)
#define BLOCK_SIZE 10000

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

/* A restore may have set the sequence under us. After setval(..., false) it has no last value. */
static bool
block_has_tokens(void)
{
	LOCAL_FCINFO(call, 1);
	Datum last_value;

	if (block_next > block_last)
		return false;
	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){.value = ObjectIdGetDatum(sequence)};
	last_value = pg_sequence_last_value(call);
	return !call->isnull && DatumGetInt64(last_value) == block_last;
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

static void
run_sql(const char *sql)
{
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
}

static int64
result_at(uint64 row, int column)
{
	bool isnull;

	return DatumGetInt64(
		SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column, &isnull));
}

/*
 * One leap for a restore or pg_upgrade, and one for each timeline on top: a
 * deposed primary that owes the former too must stay below its successor.
 */
static int64
leaps_owed(int64 cluster, int64 timeline)
{
	int64 recorded = 0;
	int64 leaps;

	run_sql("SELECT system_identifier, timeline FROM lockfence.origin");
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		if (result_at(row, 1) == cluster && (recorded == 0 || result_at(row, 2) < recorded))
			recorded = result_at(row, 2);
	}

	leaps = SPI_processed != 1 || recorded == 0;
	recorded = Max(recorded, 1);
	return timeline == recorded ? leaps : leaps + Max(1, timeline - recorded);
}

void
tokens_start(void)
{
	int64 cluster = (int64) GetSystemIdentifier();
	int64 timeline = GetWALInsertionTimeLine();
	int64 leaps;

	sequence = lf_relation_oid(LF_TOKENS);
	SPI_connect();
	leaps = leaps_owed(cluster, timeline);
	if (leaps > 0)
	{
		run_sql("DELETE FROM lockfence.origin");
		run_sql(psprintf("INSERT INTO lockfence.origin VALUES (%lld, %lld)", (long long) cluster,
						 (long long) timeline));
		set_sequence(read_sequence() + leaps * LEAP);
		ereport(LOG, errmsg("lockfence advanced its tokens by %lld", (long long) (leaps * LEAP)),
				errdetail("The database has been promoted, recovered, restored or upgraded."));
	}
	SPI_finish();
}

int64
tokens_next(bool durable, bool *must_flush)
{
	if (!block_has_tokens())
	{
		*must_flush = true;
		block_next = block_last = draw_from_sequence();
		if (!durable)
		{
			block_last += BLOCK_SIZE - 1;
			set_sequence(block_last);
		}
	}
	return block_next++;
}

int64
tokens_advance(int64 above)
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
