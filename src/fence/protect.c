/*
 * protect.c
 *		Puts a fence on a table, and takes it off.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "fence/admit.h"
#include "fence/install.h"
#include "fence/marks.h"
#include "fence/seed.h"
#include "fence/target.h"

static const char *
column_arg(FunctionCallInfo fcinfo, int position, const char *label)
{
	const char *name = NameStr(*DatumGetName(lf_required_arg(fcinfo, position, label)));

	lf_check_length(strlen(name), label, NAMEDATALEN - 1);
	return name;
}

static Fence
options_of_call(FunctionCallInfo fcinfo)
{
	Fence fence = {.token_column = column_arg(fcinfo, 1, "token_column")};

	if (!PG_ARGISNULL(2))
		fence.key_column = column_arg(fcinfo, 2, "per");
	if (!PG_ARGISNULL(3))
	{
		fence.lock = TextDatumGetCString(PG_GETARG_DATUM(3));
		lf_check_lock_name(fence.lock);
	}
	return fence;
}

static void
refuse_table(Relation root, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot protect table \"%s\"", RelationGetRelationName(root)),
			errdetail_internal("%s", reason));
}

static void
check_descendant(Relation root, Relation member, Oid function)
{
	const char *name = RelationGetRelationName(member);
	const Trigger *trigger = lf_find_row_trigger(member, function);

	if (!member->rd_rel->relispartition)
		refuse_table(root, psprintf("Table \"%s\" inherits from it, and writes to an inheritance "
									"child do not fire its parent's triggers.",
									name));
	if (member->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
		refuse_table(root, psprintf("Its partition \"%s\" is a foreign table.", name));
	if (trigger != NULL && !trigger->tgisclone)
		refuse_table(root, psprintf("Its partition \"%s\" has a fence of its own.", name));
}

/* Locks the table's partitions against writers, and checks that every write can be fenced. */
static void
check_table(Relation root, const Fence *fence)
{
	Oid function = lf_fence_function();
	ListCell *cell;

	if (root->rd_rel->relispartition)
		refuse_table(root, "It is a partition, and only the partitioned table's fence sees all of "
						   "a statement that names that table.");

	foreach(cell, find_all_inheritors(fence->table, ShareRowExclusiveLock, NULL))
	{
		Relation member = table_open(lfirst_oid(cell), NoLock);
		Fence checked = *fence;

		if (member != root)
			check_descendant(root, member, function);
		lf_check_columns(member, &checked);
		lf_check_fires_last(member, LF_ROW_TRIGGER, function);
		table_close(member, NoLock);
	}
}

/* False if the table has no fence. Only the options are read, so a broken fence will do. */
static bool
read_own_fence(Relation rel, Fence *fence)
{
	const Trigger *trigger = lf_find_row_trigger(rel, lf_fence_function());

	if (trigger == NULL)
		return false;
	*fence = lf_read_fence(rel, trigger);
	lf_check_is_root(rel, fence);
	return true;
}

static bool
have_same_key(const Fence *a, const Fence *b)
{
	return a->key_column != NULL && b->key_column != NULL &&
		   strcmp(a->key_column, b->key_column) == 0;
}

PG_FUNCTION_INFO_V1(lockfence_protect);
Datum
lockfence_protect(PG_FUNCTION_ARGS)
{
	Fence fence = options_of_call(fcinfo);
	Relation rel = lf_open_own_table(fcinfo, "protect()", ShareRowExclusiveLock);
	Fence earlier;
	bool keeps_keys = read_own_fence(rel, &earlier) && have_same_key(&earlier, &fence);

	fence.table = RelationGetRelid(rel);
	check_table(rel, &fence);

	lf_drop_triggers(fence.table, true);
	lf_create_row_trigger(&fence);
	lf_create_statement_triggers(fence.table);

	lf_forget_admissions();
	if (!keeps_keys)
		lf_marks_merge_keys(fence.table);
	if (!lf_seed_marks(&fence, fence.table))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("key column \"%s\" of table \"%s\" contains null values", fence.key_column,
					   RelationGetRelationName(rel)));
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lockfence_unprotect);
Datum
lockfence_unprotect(PG_FUNCTION_ARGS)
{
	Relation rel = lf_open_own_table(fcinfo, "unprotect()", AccessExclusiveLock);
	Oid table = RelationGetRelid(rel);
	Fence fence;

	if (read_own_fence(rel, &fence))
		lf_drop_triggers(table, false);
	else
	{
		ereport(NOTICE, errmsg("table \"%s\" is not protected", RelationGetRelationName(rel)));
		lf_drop_stray_triggers(table);
	}
	lf_forget_admissions();
	lf_marks_delete(table);
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}
