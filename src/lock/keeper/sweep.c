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
#define MOST_PAGES_PER_STEP 32
#define STEP_INTERVAL MILLISECONDS(4)
#define PASS_INTERVAL MILLISECONDS(1000)

/* A pass sweeps so many pages for each page of new rows, which keeps it ahead of any load. */
#define PAGES_PER_NEW_PAGE 4

/* This is more than a page holds, so only crowded locks can use up the allowance of a step. */
#define ALLOWANCE_PER_PAGE 128

static TimestampTz
pass_after(TimestampTz end, TimestampTz now)
{
	return lf_time_after(Max(end, now), PASS_INTERVAL);
}

static BlockNumber
pages_earned(const Sweep *sweep)
{
	return (BlockNumber) (sweep->bytes_since_step * PAGES_PER_NEW_PAGE / BLCKSZ);
}

void
sweep_note_writes(const Batch *batch)
{
	Sweep *sweep = &batch->keeper->sweep;
	Survey *survey = &sweep->survey;

	survey->earliest_end = Min(survey->earliest_end, batch->store.earliest_end);

	/* A new keeper knows nothing of the table, and a restore may have brought rows. */
	if (sweep->version != batch->version)
	{
		survey->earliest_end = batch->at.now;
		survey->has_grace = sweep->table_has_grace = true;
	}
	sweep->version = batch->version;

	if (sweep->next_block == 0)
		sweep->due_at = Min(sweep->due_at, pass_after(survey->earliest_end, batch->at.now));
	else
		sweep->bytes_since_step += batch->store.bytes_inserted;
	if (pages_earned(sweep) >= PAGES_PER_STEP)
		sweep->due_at = DT_NOBEGIN;
}

static void
sweep_lock(Batch *batch, Lock *lock, Survey *survey)
{
	if (!batch_try_lock(batch, lock))
	{
		batch->allowance = 0;
		return;
	}
	survey->earliest_end = Min(survey->earliest_end, lock->next_end);
	survey->has_grace |= lock->has_doubt;
	while (lock->spare_rows != NIL && batch->allowance-- > 0)
	{
		if (!batch_delete_spare_row(batch, lock))
		{
			survey->earliest_end = batch->at.now;
			return;
		}
	}
}

void
sweep_step(Batch *batch)
{
	Sweep *sweep = &batch->keeper->sweep;
	Survey *survey = &sweep->survey;
	BlockNumber blocks = store_pages(&batch->store);
	BlockNumber pages = Min(Max(PAGES_PER_STEP, pages_earned(sweep)), MOST_PAGES_PER_STEP);
	const ListCell *cell;

	/* A rewrite may have moved rows to where this pass has been. */
	if (sweep->file != store_file(&batch->store))
		sweep->next_block = 0;
	sweep->file = store_file(&batch->store);

	if (sweep->next_block == 0)
		*survey = (Survey){.earliest_end = NEVER};
	survey->names = NIL;
	if (sweep->next_block < blocks)
		store_survey(&batch->store, sweep->next_block, Min(pages, blocks - sweep->next_block),
					 batch->at, survey);
	batch->allowance = (int) pages * ALLOWANCE_PER_PAGE;
	foreach(cell, survey->names)
	{
		if (batch->allowance > 0)
			sweep_lock(batch, lock_find(&batch->keeper->cache, lfirst(cell)), survey);
	}

	/* Otherwise the next step comes back to these pages. */
	if (batch->allowance > 0)
		sweep->next_block += pages;
	sweep->bytes_since_step =
		Max(0, sweep->bytes_since_step - (int64) pages * BLCKSZ / PAGES_PER_NEW_PAGE);
	sweep->due_at = batch->at.now + STEP_INTERVAL;
	if (sweep->next_block >= blocks)
	{
		sweep->next_block = 0;
		sweep->bytes_since_step = 0;
		sweep->due_at = pass_after(survey->earliest_end, batch->at.now);
		sweep->table_has_grace = survey->has_grace;
	}
}
