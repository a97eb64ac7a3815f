/*
 * sweep.c
 *		Removes the rows of free locks, in small steps.
 *
 * A release leaves its row, since the same name usually comes back soon. An
 * index on the lease's end would make every renewal costly, so the table is
 * walked instead, a few pages at a time. Each pass notes the earliest end among
 * the rows that stay, and the next one starts only after that: a table of long
 * leases is left alone.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"

#include "common/compat.h"
#include "lock/ipc/clock.h"
#include "lock/keeper/sweep.h"
#include "lock/keeper/vacuum.h"

#define PAGES_PER_STEP 16
#define STEP_INTERVAL MILLISECONDS(10)
#define PASS_INTERVAL MILLISECONDS(1000)

/* During a pass, each page of new rows earns so many swept, which keeps ahead of any load. */
#define PAGES_PER_NEW_PAGE 4

static BlockNumber next_block; /* 0 between passes */
static TimestampTz due_at;
static TimestampTz earliest_end = NEVER; /* of the rows that this pass will leave behind */
static int64 bytes_since_step;
static Oid swept_file;

static int64 bytes_passed;
static int64 bytes_in_use = (int64) MaxBlockNumber * BLCKSZ;

void
sweep_start(TimestampTz now)
{
	due_at = now + PASS_INTERVAL;
}

TimestampTz
sweep_due_at(void)
{
	return due_at;
}

bool
sweep_is_under_way(void)
{
	return next_block != 0;
}

int64
sweep_blocks_in_use(void)
{
	return bytes_in_use / BLCKSZ;
}

static TimestampTz
pass_after(TimestampTz end, TimestampTz now)
{
	return lf_time_after(Max(end, now), PASS_INTERVAL);
}

static BlockNumber
pages_earned(void)
{
	return (BlockNumber) (bytes_since_step * PAGES_PER_NEW_PAGE / BLCKSZ);
}

void
sweep_note_writes(const Batch *batch)
{
	vacuum_note_dead_rows(batch->store.dead);
	earliest_end = Min(earliest_end, batch->store.earliest_end);
	bytes_passed += batch->store.bytes_inserted;
	bytes_in_use += batch->store.bytes_inserted;
	if (next_block == 0)
	{
		due_at = Min(due_at, pass_after(earliest_end, batch->now));
		return;
	}

	bytes_since_step += batch->store.bytes_inserted;
	if (pages_earned() >= PAGES_PER_STEP)
		due_at = DT_NOBEGIN;
}

/* An administrator's row lock must not hold up every call. */
static bool
delete_unless_locked(const Store *store, HeapTuple row)
{
	TM_FailureData failure;

	return heap_delete(store->table, &row->t_self, GetCurrentCommandId(true), InvalidSnapshot,
					   false, &failure, false) == TM_Ok;
}

static void
sweep_pages(Batch *batch, BlockNumber first, BlockNumber count)
{
	const Store *store = &batch->store;
	TableScanDesc scan =
		table_beginscan_strat(store->table, store->snapshot, 0, NULL, false, false);
	HeapTuple row;

	heap_setscanlimits(scan, first, count);
	while ((row = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Lease lease;

		store_decode(store, row, &lease);
		if (!lease_is_free(&lease, batch->now) || !delete_unless_locked(store, row))
		{
			earliest_end = Min(earliest_end, lease.expires_at);
			bytes_passed += store_room_for(row);
			continue;
		}
		if (lease_record_end(&lease, batch->now))
		{
			batch->counts[LF_STAT_EXPIRATIONS] += !lease.released;
			batch->changes_durable_grant |= lease.claim.durable;
		}
		vacuum_note_dead_rows(1);
	}
	table_endscan(scan);
}

void
sweep_step(Batch *batch)
{
	BlockNumber blocks = batch->store.blocks;
	BlockNumber pages = Max(PAGES_PER_STEP, pages_earned());

	/* A rewrite may have moved rows to where this pass has been. */
	if (swept_file != compat_relation_file(batch->store.table))
		next_block = 0;
	swept_file = compat_relation_file(batch->store.table);

	if (next_block == 0)
	{
		earliest_end = NEVER;
		bytes_passed = 0;
	}
	if (next_block < blocks)
		sweep_pages(batch, next_block, Min(pages, blocks - next_block));

	next_block += pages;
	bytes_since_step = 0;
	due_at = batch->now + STEP_INTERVAL;
	if (next_block >= blocks)
	{
		next_block = 0;
		bytes_in_use = bytes_passed;
		due_at = pass_after(earliest_end, batch->now);
	}
}
