/*
 * definition.c
 *		What a table's triggers say about its fence.
 *
 * A fence's options are the arguments of its row trigger, so they are dumped,
 * restored and rolled back with it. They name columns, which can change under
 * them; every statement therefore checks them again, and fails if they no
 * longer hold.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "common/shared.h"
#include "fence/definition.h"

#define MODE_REQUIRED "required"
#define MODE_OPTIONAL "optional"

void
lf_check_fenceable(const char *name, char kind, char persistence)
{
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot fence relation \"%s\"", name),
				errdetail_relkind_not_supported(kind));

	/* It would also leave its marks behind, as no event trigger sees it go. */
	if (persistence == RELPERSISTENCE_TEMP)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot fence temporary table \"%s\"", name),
				errdetail("No other session can write it."));
}

Oid
lf_fence_function(void)
{
	Oid function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("fence"),
								   PointerGetDatum(buildoidvector(NULL, 0)),
								   ObjectIdGetDatum(get_namespace_oid(LF_SCHEMA, true)));

	if (!OidIsValid(function))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s.fence() does not exist", LF_SCHEMA),
				errhint("The extension must be installed, and its objects must keep their names."));
	return function;
}

const Trigger *
lf_find_row_trigger(Relation rel, Oid function)
{
	int count = rel->trigdesc == NULL ? 0 : rel->trigdesc->numtriggers;

	for (int i = 0; i < count; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		if (trigger->tgfoid == function && TRIGGER_FOR_ROW(trigger->tgtype))
			return trigger;
	}
	return NULL;
}

/* The table of the trigger from which a partition's was cloned. */
static Oid
table_of_original(Oid trigger)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	Oid table = InvalidOid;

	while (OidIsValid(trigger))
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple row;

		ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(trigger));
		scan = systable_beginscan(catalog, TriggerOidIndexId, true, NULL, 1, &key);
		row = systable_getnext(scan);
		if (!HeapTupleIsValid(row))
			elog(ERROR, "could not find trigger %u", trigger);
		table = ((Form_pg_trigger) GETSTRUCT(row))->tgrelid;
		trigger = ((Form_pg_trigger) GETSTRUCT(row))->tgparentid;
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return table;
}

static const char *
optional_argument(const Trigger *trigger, int position)
{
	if (position >= trigger->tgnargs || trigger->tgargs[position][0] == '\0')
		return NULL;
	return pstrdup(trigger->tgargs[position]);
}

Fence
lf_read_fence(Relation rel, const Trigger *trigger)
{
	Oid table = trigger->tgisclone ? table_of_original(trigger->tgoid) : RelationGetRelid(rel);
	const char *name = trigger->tgisclone ? get_rel_name(table) : NULL;
	const char *mode =
		trigger->tgnargs > LF_ARGUMENT_MODE ? trigger->tgargs[LF_ARGUMENT_MODE] : MODE_REQUIRED;
	Fence fence = {
		.table = table,
		.table_name = name != NULL ? name : pstrdup(RelationGetRelationName(rel)),
		.key_column = optional_argument(trigger, LF_ARGUMENT_KEY_COLUMN),
		.lock = optional_argument(trigger, LF_ARGUMENT_LOCK),
		.made_by_protect = strcmp(trigger->tgname, LF_ROW_TRIGGER) == 0,
		.token_is_optional = strcmp(mode, MODE_OPTIONAL) == 0,
	};

	/* A fence with no token column refuses every write. */
	if (!fence.token_is_optional && strcmp(mode, MODE_REQUIRED) != 0)
		return fence;
	fence.token_column = optional_argument(trigger, LF_ARGUMENT_TOKEN_COLUMN);
	for (int i = LF_ARGUMENT_FIRST_EXEMPT; i < trigger->tgnargs; i++)
		fence.exempt = lappend(fence.exempt, makeString(pstrdup(trigger->tgargs[i])));
	return fence;
}

List *
lf_fence_arguments(const Fence *fence)
{
	const char *values[LF_ARGUMENT_FIRST_EXEMPT] = {fence->token_column, fence->key_column,
													fence->lock};
	int count = lengthof(values);
	List *arguments = NIL;

	if (fence->token_is_optional || fence->exempt != NIL)
		values[LF_ARGUMENT_MODE] = fence->token_is_optional ? MODE_OPTIONAL : MODE_REQUIRED;
	while (count > 0 && values[count - 1] == NULL)
		count--;
	for (int i = 0; i < count; i++)
		arguments = lappend(arguments, makeString(pstrdup(values[i] == NULL ? "" : values[i])));
	return list_concat(arguments, fence->exempt);
}

static Form_pg_attribute
column_of(Relation rel, AttrNumber attnum)
{
	return TupleDescAttr(RelationGetDescr(rel), attnum - 1);
}

/* Equal values of these types, and no others, are spelled alike under every setting. */
static bool
is_key_type(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID || type == UUIDOID ||
		   type == TEXTOID || type == VARCHAROID;
}

bool
lf_locate_columns(Relation rel, Fence *fence)
{
	if (fence->token_column == NULL)
		return false;
	fence->token_attnum = (AttrNumber) attnameAttNum(rel, fence->token_column, false);
	if (fence->token_attnum == InvalidAttrNumber ||
		column_of(rel, fence->token_attnum)->atttypid != INT8OID)
		return false;
	if (fence->key_column == NULL)
		return true;

	fence->key_attnum = (AttrNumber) attnameAttNum(rel, fence->key_column, false);
	if (fence->key_attnum == InvalidAttrNumber)
		return false;
	fence->key_type = getBaseType(column_of(rel, fence->key_attnum)->atttypid);
	return is_key_type(fence->key_type);
}

static Form_pg_attribute
required_column(Relation rel, AttrNumber attnum, const char *role, const char *name)
{
	if (attnum == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("%s column \"%s\" of table \"%s\" does not exist", role, name,
					   RelationGetRelationName(rel)),
				errhint("Add the column, or call lockfence.protect with another."));
	return column_of(rel, attnum);
}

static void
check_token_column(Relation rel, const Fence *fence)
{
	const FormData_pg_attribute *column =
		required_column(rel, fence->token_attnum, "token", fence->token_column);

	if (column->atttypid != INT8OID)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("token column \"%s\" of table \"%s\" must be of type bigint",
					   fence->token_column, RelationGetRelationName(rel)),
				errdetail("It is of type %s.", format_type_be(column->atttypid)));
	if (column->atthasdef || column->attidentity != '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_DEFINITION),
				errmsg("token column \"%s\" of table \"%s\" must have no default, identity or "
					   "generation expression",
					   fence->token_column, RelationGetRelationName(rel)),
				errdetail("A write that brings no token would be given one."));
}

static void
check_key_column(Relation rel, const Fence *fence)
{
	const FormData_pg_attribute *column =
		required_column(rel, fence->key_attnum, "key", fence->key_column);

	if (!is_key_type(fence->key_type))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("key column \"%s\" of table \"%s\" must be of an integer type, uuid or text",
					   fence->key_column, RelationGetRelationName(rel)),
				errdetail("It is of type %s.", format_type_be(column->atttypid)));
	if (fence->key_attnum == fence->token_attnum)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("column \"%s\" cannot be both token and key", fence->key_column));
	if (column->attgenerated != '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_DEFINITION),
				errmsg("key column \"%s\" of table \"%s\" must not be generated", fence->key_column,
					   RelationGetRelationName(rel)),
				errdetail("Its value is computed only after the fence has seen the row."));
	if (OidIsValid(column->attcollation) && !get_collation_isdeterministic(column->attcollation))
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_DEFINITION),
				errmsg("key column \"%s\" of table \"%s\" must have a deterministic collation",
					   fence->key_column, RelationGetRelationName(rel)),
				errdetail("Keys are compared byte for byte."));
}

void
lf_check_columns(Relation rel, Fence *fence)
{
	if (fence->token_column == NULL)
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("wrong arguments for lockfence.fence() on table \"%s\"",
					   RelationGetRelationName(rel)),
				errhint("Name the token column, as in lockfence.fence('fence_token')."));

	(void) lf_locate_columns(rel, fence);
	check_token_column(rel, fence);
	if (fence->key_column != NULL)
		check_key_column(rel, fence);
	else if (fence->lock != NULL && strstr(fence->lock, LF_KEY_PLACEHOLDER) != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("lock name contains %s, but the fence has no key", LF_KEY_PLACEHOLDER),
				errhint("Name the key column with \"per\"."));
}

static bool
can_change_rows(const Trigger *trigger)
{
	return TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_BEFORE(trigger->tgtype) &&
		   (TRIGGER_FOR_INSERT(trigger->tgtype) || TRIGGER_FOR_UPDATE(trigger->tgtype)) &&
		   trigger->tgenabled != TRIGGER_DISABLED;
}

void
lf_check_fires_last(Relation rel, const char *trigger_name, Oid function)
{
	int count = rel->trigdesc == NULL ? 0 : rel->trigdesc->numtriggers;

	for (int i = 0; i < count; i++)
	{
		const Trigger *other = &rel->trigdesc->triggers[i];

		if (other->tgfoid != function && can_change_rows(other) &&
			strcmp(other->tgname, trigger_name) > 0)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("trigger \"%s\" on table \"%s\" fires after the fence", other->tgname,
						   RelationGetRelationName(rel)),
					errdetail("It could change a token or key that has been checked."),
					errhint("Triggers fire in the order of their names. Rename one, so that \"%s\" "
							"comes last.",
							trigger_name));
	}
}

char *
lf_key_text(const Fence *fence, Datum value)
{
	char *key;

	switch (fence->key_type)
	{
		case INT2OID:
			return DatumGetCString(DirectFunctionCall1(int2out, value));
		case INT4OID:
			return DatumGetCString(DirectFunctionCall1(int4out, value));
		case INT8OID:
			return DatumGetCString(DirectFunctionCall1(int8out, value));
		case UUIDOID:
			return DatumGetCString(DirectFunctionCall1(uuid_out, value));
		default:
			break;
	}

	key = TextDatumGetCString(value);
	if (strlen(key) > LF_MAX_KEY_BYTES)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("key in column \"%s\" must be at most %d bytes long", fence->key_column,
					   LF_MAX_KEY_BYTES),
				errdetail("It has %zu bytes.", strlen(key)));
	return key;
}

char *
lf_row_key(const Fence *fence, Relation rel, HeapTuple row)
{
	bool is_null;
	Datum value;

	if (fence->key_column == NULL)
		return NULL;
	value = heap_getattr(row, fence->key_attnum, RelationGetDescr(rel), &is_null);
	if (is_null)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("key column \"%s\" of table \"%s\" must not be null", fence->key_column,
					   RelationGetRelationName(rel)),
				errdetail("The fence keeps one mark for each key."));
	return lf_key_text(fence, value);
}

char *
lf_lock_name(const Fence *fence, const char *key)
{
	const char *pattern = fence->lock;
	const char *placeholder;
	StringInfoData name;

	initStringInfo(&name);
	while (key != NULL && (placeholder = strstr(pattern, LF_KEY_PLACEHOLDER)) != NULL)
	{
		appendBinaryStringInfo(&name, pattern, (int) (placeholder - pattern));
		appendStringInfoString(&name, key);
		pattern = placeholder + strlen(LF_KEY_PLACEHOLDER);
	}
	appendStringInfoString(&name, pattern);
	lf_check_lock_name(name.data);
	return name.data;
}
