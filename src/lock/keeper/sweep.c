/*
 * sweep.c
 *		Ends the leases that nobody asks about, and removes spare rows, in small steps.
 *
 * A release leaves its row, since the same name usually comes back soon. An
 * index on the lease's end would make every renewal costly, so the table is
 * walked instead, a few pages at a time. Each pass notes the earliest end among
 * the rows that stay, and the next one starts only after that: a table of long
 * leases is left alone.
 */
#include "postgres.h"

#include "lock/ipc/clock.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/sweep.h"

#define PAGES_PER_STEP 8
#define STEP_INTERVAL MILLISECONDS(4)
#define PASS_INTERVAL MILLISECONDS(1000)

/* During a pass, each page of new rows earns so many swept, which keeps ahead of any load. */
#define PAGES_PER_NEW_PAGE 4

static BlockNumber next_block; /* 0 between passes */
static TimestampTz due_at;
static TimestampTz earliest_end = NEVER; /* of the rows that this pass will leave behind */
static int64 bytes_since_step;
static Oid swept_file;
static uint64 known_version;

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
	/* A restore may have brought rows. */
	earliest_end = batch->version == known_version ? Min(earliest_end, batch->store.earliest_end)
												   : batch->at.now;
	known_version = batch->version;
	if (next_block == 0)
	{
		due_at = Min(due_at, pass_after(earliest_end, batch->at.now));
		return;
	}

	bytes_since_step += batch->store.bytes_inserted;
	if (pages_earned() >= PAGES_PER_STEP)
		due_at = DT_NOBEGIN;
}

static void
sweep_lock(Batch *batch, Lock *lock)
{
	earliest_end = Min(earliest_end, batch_lock(batch, lock)->next_end);
	while (lock->spare_rows != NIL)
	{
		Grant *grant = llast(lock->spare_rows);

		if (!store_delete_unless_locked(&batch->store, grant))
		{
			earliest_end = batch->at.now;
			return;
		}
		if (grant->changed)
			dlist_delete(&grant->changed_link);
		lock->spare_rows = list_delete_last(lock->spare_rows);
		pfree(grant);
	}
}

void
sweep_step(Batch *batch)
{
	BlockNumber blocks = store_pages(&batch->store);
	BlockNumber pages = Max(PAGES_PER_STEP, pages_earned());
	Survey survey = {.earliest_end = NEVER};
	const ListCell *cell;

	/* A rewrite may have moved rows to where this pass has been. */
	if (swept_file != store_file(&batch->store))
		next_block = 0;
	swept_file = store_file(&batch->store);

	if (next_block == 0)
		earliest_end = NEVER;
	if (next_block < blocks)
		store_survey(&batch->store, next_block, Min(pages, blocks - next_block), batch->at,
					 &survey);
	earliest_end = Min(earliest_end, survey.earliest_end);
	foreach(cell, survey.names)
		sweep_lock(batch, lock_find(lfirst(cell)));

	next_block += pages;
	bytes_since_step = 0;
	due_at = batch->at.now + STEP_INTERVAL;
	if (next_block >= blocks)
	{
		next_block = 0;
		due_at = pass_after(earliest_end, batch->at.now);
	}
}
