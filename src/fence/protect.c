/*
 * protect.c
 *		Puts a fence on a table, says who needs a token there, and takes it off.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "fence/admit.h"
#include "fence/install.h"
#include "fence/marks.h"
#include "fence/seed.h"
#include "fence/target.h"
#include "fence/unfenced.h"

#define MAX_EXEMPT_ROLES 100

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
	Fence earlier = {0};
	bool keeps_keys = read_own_fence(rel, &earlier) && have_same_key(&earlier, &fence);

	fence.table = RelationGetRelid(rel);
	fence.token_is_optional = earlier.token_is_optional;
	fence.exempt = earlier.exempt;
	check_table(rel, &fence);

	lf_drop_triggers(fence.table, true);
	lf_create_row_trigger(&fence);
	lf_create_statement_triggers(fence.table);

	lf_forget_admissions();
	if (!keeps_keys)
		lf_marks_merge_keys(fence.table);
	if (lf_seed_marks(&fence, fence.table).has_null_key)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("key column \"%s\" of table \"%s\" contains null values", fence.key_column,
					   RelationGetRelationName(rel)));
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}

static List *
exempt_arg(FunctionCallInfo fcinfo, int position)
{
	List *roles = NIL;
	Datum *names;
	bool *nulls;
	int count;

	if (PG_ARGISNULL(position))
		return NIL;
	deconstruct_array(PG_GETARG_ARRAYTYPE_P(position), NAMEOID, NAMEDATALEN, false, TYPALIGN_CHAR,
					  &names, &nulls, &count);
	if (count > MAX_EXEMPT_ROLES)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("exempt must name at most %d roles", MAX_EXEMPT_ROLES),
				errdetail("It names %d.", count));
	for (int i = 0; i < count; i++)
	{
		char *name;

		if (nulls[i])
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("exempt must not contain nulls"));
		name = NameStr(*DatumGetName(names[i]));
		(void) get_role_oid(name, false);
		roles = list_append_unique(roles, makeString(name));
	}
	return roles;
}

/* Writers are shut out, so that none that came with no token commits after one is required. */
PG_FUNCTION_INFO_V1(lockfence_require_token);
Datum
lockfence_require_token(PG_FUNCTION_ARGS)
{
	bool required = DatumGetBool(lf_required_arg(fcinfo, 1, "required"));
	List *exempt = exempt_arg(fcinfo, 2);
	Relation rel = lf_open_own_table(fcinfo, "require_token()", ShareRowExclusiveLock);
	Fence fence = lf_required_fence(rel);

	lf_check_is_root(rel, &fence);
	fence.token_is_optional = !required;
	fence.exempt = exempt;
	lf_update_row_triggers(&fence);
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
	if (lf_marks_delete(table))
		lf_forget_unfenced_writes(table);
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}
