/*
 * seed.c
 *		Brings marks up to the tokens that rows already carry.
 *
 * The table is scanned directly, with the latest snapshot, so that neither the
 * caller's rights, nor row-level security, nor its isolation level hides a row.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "fence/mark_map.h"
#include "fence/protocol.h"
#include "fence/seed.h"

/* The highest tokens seen, and not yet stored. */
typedef struct Maxima
{
	int64 floor;
	SeedFindings findings;
	mark_map_hash *map;
	MemoryContext map_memory;
	MemoryContext row_memory;
} Maxima;

static void
store_maximum(const Mark *maximum, int64 floor)
{
	Mark mark = {.id = maximum->id};

	lf_mark_read(&mark);
	if ((mark.exists ? mark.token : floor) >= maximum->token)
		return;
	if (mark.id.key == NULL)
		(void) lf_hold_table_mark(&mark, maximum->token);
	else
		lf_hold_key_mark(&mark, maximum->token);
}

static void
store_maxima(Maxima *maxima)
{
	MemoryContext caller_context = MemoryContextSwitchTo(maxima->row_memory);
	mark_map_iterator iterator;
	const MarkMapEntry *entry;

	mark_map_start_iterate(maxima->map, &iterator);
	while ((entry = mark_map_iterate(maxima->map, &iterator)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		store_maximum(&entry->mark, maxima->floor);
		MemoryContextReset(maxima->row_memory);
	}
	MemoryContextSwitchTo(caller_context);
	MemoryContextReset(maxima->map_memory);
	maxima->map = mark_map_create(maxima->map_memory, 0, NULL);
}

static void
note_row(Maxima *maxima, const Fence *fence, TupleTableSlot *row)
{
	Mark mark = {.id.table = fence->table};
	const MarkMapEntry *known;
	bool is_null;
	Datum token;

	if (fence->key_column != NULL)
	{
		Datum key = slot_getattr(row, fence->key_attnum, &is_null);

		if (is_null)
		{
			maxima->findings.has_null_key = true;
			return;
		}
		mark.id.key = lf_key_text(fence, key);
	}
	token = slot_getattr(row, fence->token_attnum, &is_null);
	if (is_null)
		return;
	mark.token = DatumGetInt64(token);
	maxima->findings.has_token = true;

	known = mark_map_lookup(maxima->map, mark.id);
	if (known == NULL || known->mark.token < mark.token)
		mark_map_put(maxima->map, &mark);
}

static void
scan_table(Maxima *maxima, const Fence *fence, Relation rel)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller_context = MemoryContextSwitchTo(maxima->row_memory);

		CHECK_FOR_INTERRUPTS();
		note_row(maxima, fence, row);
		MemoryContextSwitchTo(caller_context);
		MemoryContextReset(maxima->row_memory);
		if (maxima->map->members >= MARK_MAP_LIMIT)
			store_maxima(maxima);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
}

SeedFindings
lf_seed_marks(const Fence *fence, Oid source)
{
	Mark base = lf_read_floor(fence->table);
	Maxima maxima = {
		.map_memory =
			AllocSetContextCreate(CurrentMemoryContext, "lockfence seed", ALLOCSET_DEFAULT_SIZES),
		.row_memory =
			AllocSetContextCreate(CurrentMemoryContext, "lockfence row", ALLOCSET_DEFAULT_SIZES),
	};
	ListCell *cell;

	if (!base.exists)
		lf_mark_write(&base, 0);
	maxima.floor = base.token;
	maxima.map = mark_map_create(maxima.map_memory, 0, NULL);

	foreach(cell, find_all_inheritors(source, AccessShareLock, NULL))
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);
		Fence member = *fence;

		if (rel->rd_rel->relkind == RELKIND_RELATION && !RELATION_IS_OTHER_TEMP(rel) &&
			lf_locate_columns(rel, &member))
			scan_table(&maxima, &member, rel);
		table_close(rel, NoLock);
	}
	store_maxima(&maxima);
	MemoryContextDelete(maxima.map_memory);
	MemoryContextDelete(maxima.row_memory);
	return maxima.findings;
}

/* protect makes the base mark, so only a trigger that was created by hand starts without one. */
static void
seed_at_first_use(Fence *fence)
{
	fence->marks_were_lost = lf_seed_marks(fence, fence->table).has_token && fence->made_by_protect;
	if (fence->marks_were_lost)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("marks of protected table \"%s\" are missing", fence->table_name),
				errdetail("They start again from the tokens in its rows, which may be lower."),
				errhint("A dump that leaves out lockfence's own data loses them, and the token "
						"counter. Restore a whole dump, or call lockfence.advance_tokens and then "
						"lockfence.raise_fence with a new token."));
}

int64
lf_ensure_seeded(Fence *fence)
{
	Mark base = lf_read_floor(fence->table);

	if (!base.exists)
	{
		if (lf_reserve_seeding(fence->table))
			seed_at_first_use(fence);
		base = lf_read_floor(fence->table);
	}
	return base.token;
}
