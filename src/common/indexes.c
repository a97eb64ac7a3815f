/*
 * indexes.c
 *		Index entries for rows that are written below the executor.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "utils/rel.h"

#include "common/indexes.h"
#include "common/relations.h"

typedef struct OpenIndex
{
	Relation relation;
	IndexInfo *info;
	AttrNumber condition; /* the boolean column that is all of its predicate, if there is one */
} OpenIndex;

/* Only the lock table needs a partial index. */
static AttrNumber
condition_of(Relation table, const List *predicate)
{
	if (list_length(predicate) != 1 || !IsA(linitial(predicate), Var) ||
		RelationGetRelid(table) != lf_relation_oid(LF_LEASES))
		return InvalidAttrNumber;
	return linitial_node(Var, predicate)->varattno;
}

static OpenIndex *
open_index(Relation table, Oid id)
{
	OpenIndex *index = palloc(sizeof(OpenIndex));

	index->relation = index_open(id, RowExclusiveLock);
	index->info = BuildIndexInfo(index->relation);
	index->condition = condition_of(table, index->info->ii_Predicate);
	if (index->info->ii_Expressions != NIL ||
		(index->info->ii_Predicate != NIL && index->condition == InvalidAttrNumber) ||
		(index->info->ii_Am != HASH_AM_OID && index->info->ii_Am != BTREE_AM_OID))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot maintain index \"%s\" on table \"%s.%s\"",
					   RelationGetRelationName(index->relation), LF_SCHEMA,
					   RelationGetRelationName(table)),
				errdetail("Only hash and B-tree indexes on plain columns are maintained."),
				errhint("Drop the index."));
	return index;
}

List *
lf_open_indexes(Relation table)
{
	List *ids = RelationGetIndexList(table);
	List *indexes = NIL;
	ListCell *cell;

	foreach(cell, ids)
		indexes = lappend(indexes, open_index(table, lfirst_oid(cell)));
	list_free(ids);
	return indexes;
}

void
lf_close_indexes(List *indexes)
{
	ListCell *cell;

	foreach(cell, indexes)
		index_close(((OpenIndex *) lfirst(cell))->relation, NoLock);
	list_free_deep(indexes);
}

static bool
belongs_in(const OpenIndex *index, Relation table, HeapTuple row)
{
	bool isnull;

	/* A NULL reads as false. */
	return index->condition == InvalidAttrNumber ||
		   DatumGetBool(heap_getattr(row, index->condition, RelationGetDescr(table), &isnull));
}

static bool
index_row(const List *indexes, Relation table, HeapTuple row, IndexUniqueCheck check)
{
	const ListCell *cell;
	bool is_unique = true;

	if (HeapTupleIsHeapOnly(row))
		return true;
	foreach(cell, indexes)
	{
		const OpenIndex *index = lfirst(cell);
		IndexInfo *info = index->info;
		Datum keys[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];

		if (!info->ii_ReadyForInserts || !belongs_in(index, table, row))
			continue;
		for (int i = 0; i < info->ii_NumIndexAttrs; i++)
			keys[i] =
				heap_getattr(row, info->ii_IndexAttrNumbers[i], RelationGetDescr(table), &nulls[i]);
		if (!index_insert(index->relation, keys, nulls, &row->t_self, table,
						  info->ii_Unique ? check : UNIQUE_CHECK_NO, false, info) &&
			info->ii_Unique && check == UNIQUE_CHECK_PARTIAL)
			is_unique = false;
	}
	return is_unique;
}

void
lf_index_row(const List *indexes, Relation table, HeapTuple row)
{
	(void) index_row(indexes, table, row, UNIQUE_CHECK_YES);
}

bool
lf_index_row_without_waiting(const List *indexes, Relation table, HeapTuple row)
{
	return index_row(indexes, table, row, UNIQUE_CHECK_PARTIAL);
}
