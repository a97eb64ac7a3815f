/*
 * target.c
 *		The table, token and key that a call names.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/objectaddress.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "fence/admit.h"
#include "fence/target.h"

static void
refuse_missing_table(Oid table)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("relation with OID %u does not exist", table));
}

Oid
lf_table_arg(FunctionCallInfo fcinfo, const char *call)
{
	Oid table = DatumGetObjectId(lf_required_arg(fcinfo, 0, "tbl"));
	const char *name = get_rel_name(table);

	PreventCommandIfReadOnly(call);
	if (name == NULL)
		refuse_missing_table(table);
	lf_check_fenceable(name, get_rel_relkind(table), get_rel_persistence(table));
	return table;
}

Relation
lf_open_table(Oid table, LOCKMODE mode)
{
	Relation rel = try_relation_open(table, mode);

	if (rel == NULL)
		refuse_missing_table(table);
	return rel;
}

static void
check_owner(Oid table)
{
	if (!compat_owns_relation(table, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(table));
}

Relation
lf_open_own_table(FunctionCallInfo fcinfo, const char *call, LOCKMODE mode)
{
	Oid table = lf_table_arg(fcinfo, call);
	Relation rel;

	check_owner(table);
	rel = lf_open_table(table, mode);
	check_owner(table); /* it may have changed hands during the wait */
	return rel;
}

Fence
lf_required_fence(Relation rel)
{
	const Trigger *trigger = lf_find_row_trigger(rel, lf_fence_function());
	Fence fence;

	if (trigger == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" is not protected", RelationGetRelationName(rel)),
				errhint("Call lockfence.protect first."));
	fence = lf_read_fence(rel, trigger);
	lf_check_columns(rel, &fence);
	return fence;
}

void
lf_check_is_root(Relation rel, const Fence *fence)
{
	if (fence->table != RelationGetRelid(rel))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("partition \"%s\" shares the fence of table \"%s\"",
					   RelationGetRelationName(rel), fence->table_name),
				errhint("Name that table instead."));
}

int64
lf_token_arg(FunctionCallInfo fcinfo, int position)
{
	int64 token = DatumGetInt64(lf_required_arg(fcinfo, position, "token"));

	lf_check_token(token);
	return token;
}

char *
lf_key_arg(FunctionCallInfo fcinfo, int position, const Fence *fence)
{
	Oid input;
	Oid input_parameter;

	if (PG_ARGISNULL(position))
		return NULL;
	if (fence->key_column == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("table \"%s\" is not fenced per key", fence->table_name),
				errhint("Leave out the key."));

	getTypeInputInfo(fence->key_type, &input, &input_parameter);
	return lf_key_text(fence,
					   OidInputFunctionCall(input, TextDatumGetCString(PG_GETARG_DATUM(position)),
											input_parameter, -1));
}
