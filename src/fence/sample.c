/*
 * sample.c
 *		A glance at the tokens in a protected table's rows.
 *
 * A table that was restored without its marks shows only by its rows that the
 * counter is behind it. Monitors ask often, so this reads a few pages and waits
 * for no lock. It needs no right on the table: it tells what the marks would.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "fmgr.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "fence/counter.h"
#include "fence/definition.h"

#define SAMPLED_PAGES 16

static bool
can_sample(Relation rel)
{
	return rel->rd_rel->relkind == RELKIND_RELATION && rel->rd_tableam->scan_set_tidrange != NULL &&
		   !RELATION_IS_OTHER_TEMP(rel) && (RelationIsPermanent(rel) || !RecoveryInProgress());
}

static AttrNumber
find_bigint_column(Relation rel, const char *name)
{
	AttrNumber column = get_attnum(RelationGetRelid(rel), name);

	if (column <= 0 || get_atttype(RelationGetRelid(rel), column) != INT8OID)
		return InvalidAttrNumber;
	return column;
}

/* InvalidAttrNumber if the table has no fence, or a broken one. */
static AttrNumber
find_token_column(Relation rel)
{
	const Trigger *trigger = lf_find_row_trigger(rel, lf_fence_function());

	if (trigger == NULL || trigger->tgnargs < 1)
		return InvalidAttrNumber;
	return find_bigint_column(rel, trigger->tgargs[0]);
}

static AttrNumber
find_default_column(Relation rel)
{
	return find_bigint_column(rel, "fence_token");
}

/* The last pages are the likeliest to hold the newest rows. */
static int64
highest_in_last_pages(Relation rel, AttrNumber column)
{
	BlockNumber pages = RelationGetNumberOfBlocks(rel);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	ItemPointerData first;
	ItemPointerData last;
	TableScanDesc scan;
	int64 highest = 0;

	ItemPointerSet(&first, pages - Min(pages, SAMPLED_PAGES), FirstOffsetNumber);
	ItemPointerSet(&last, pages, FirstOffsetNumber);
	scan = table_beginscan_tidrange(rel, GetActiveSnapshot(), &first, &last);
	while (table_scan_getnextslot_tidrange(scan, ForwardScanDirection, row))
	{
		bool is_null;
		Datum token = slot_getattr(row, column, &is_null);

		if (!is_null)
			highest = Max(highest, DatumGetInt64(token));
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	return highest;
}

/* 0 if there is no token to be seen just now. */
static int64
sample(Oid table, AttrNumber (*find_column)(Relation rel))
{
	int64 highest = 0;
	Relation rel;

	if (!ConditionalLockRelationOid(table, AccessShareLock))
		return 0;

	rel = try_relation_open(table, NoLock);
	if (rel != NULL)
	{
		AttrNumber column = find_column(rel);

		if (column != InvalidAttrNumber && can_sample(rel))
			highest = highest_in_last_pages(rel, column);
		relation_close(rel, NoLock);
	}
	UnlockRelationOid(table, AccessShareLock);
	return highest;
}

PG_FUNCTION_INFO_V1(lockfence_sample_token);
Datum
lockfence_sample_token(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(sample(PG_GETARG_OID(0), find_token_column));
}

/* A table without a fence has no marks that anyone may read, so this tells no more than it must. */
PG_FUNCTION_INFO_V1(lockfence_is_ahead_of_counter);
Datum
lockfence_is_ahead_of_counter(PG_FUNCTION_ARGS)
{
	int64 highest = sample(PG_GETARG_OID(0), find_default_column);

	PG_RETURN_BOOL(highest > lf_token_counter());
}
