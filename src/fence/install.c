/*
 * install.c
 *		Creates, changes and drops the triggers that make a fence.
 *
 * PostgreSQL copies a row trigger to every partition, present and future. It
 * does not copy statement triggers, so those are put on each one from here.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "common/compat.h"
#include "fence/install.h"

static List *
with_partitions(Oid table)
{
	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(table);
	return find_all_inheritors(table, ShareRowExclusiveLock, NULL);
}

static void
create_trigger(Oid table, const char *name, bool for_each_row, int events, List *arguments)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);

	statement->replace = true;
	statement->trigname = pstrdup(name);
	statement->relation =
		makeRangeVar(get_namespace_name(get_rel_namespace(table)), get_rel_name(table), -1);
	statement->funcname = list_make1(makeString("fence"));
	statement->args = arguments;
	statement->row = for_each_row;
	statement->timing = TRIGGER_TYPE_BEFORE;
	statement->events = (int16) events;
	(void) CreateTrigger(statement, NULL, table, InvalidOid, InvalidOid, InvalidOid,
						 lf_fence_function(), InvalidOid, NULL, false, false);
	CommandCounterIncrement();
}

void
lf_create_row_trigger(const Fence *fence)
{
	create_trigger(fence->table, LF_ROW_TRIGGER, true,
				   TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE,
				   lf_fence_arguments(fence));
}

void
lf_create_statement_triggers(Oid table)
{
	int events = TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE | TRIGGER_TYPE_TRUNCATE;
	ListCell *cell;

	foreach(cell, with_partitions(table))
	{
		Oid member = lfirst_oid(cell);
		char kind = get_rel_relkind(member);

		/* INSERT takes defaults from the table it names, which a partition's trigger cannot see. */
		if (kind == RELKIND_PARTITIONED_TABLE)
			create_trigger(member, LF_STATEMENT_TRIGGER, false, events | TRIGGER_TYPE_INSERT, NIL);
		else if (kind == RELKIND_RELATION)
			create_trigger(member, LF_STATEMENT_TRIGGER, false, events, NIL);
	}
}

/* Copies of the rows of pg_trigger that call the fence on a table and its partitions. */
static List *
fence_triggers(Oid table)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	Oid function = lf_fence_function();
	List *rows = NIL;
	ListCell *cell;

	foreach(cell, with_partitions(table))
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple row;

		ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(lfirst_oid(cell)));
		scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
		while (HeapTupleIsValid(row = systable_getnext(scan)))
		{
			if (((Form_pg_trigger) GETSTRUCT(row))->tgfoid == function)
				rows = lappend(rows, heap_copytuple(row));
		}
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return rows;
}

static bool
is_our_own(const FormData_pg_trigger *trigger)
{
	return strcmp(NameStr(trigger->tgname),
				  TRIGGER_FOR_ROW(trigger->tgtype) ? LF_ROW_TRIGGER : LF_STATEMENT_TRIGGER) == 0;
}

static void
drop_trigger(const FormData_pg_trigger *trigger)
{
	ObjectAddress address;

	ObjectAddressSet(address, TriggerRelationId, trigger->oid);
	performDeletion(&address, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
}

void
lf_drop_triggers(Oid table, bool keep_our_own)
{
	ListCell *cell;

	foreach(cell, fence_triggers(table))
	{
		const FormData_pg_trigger *trigger = (Form_pg_trigger) GETSTRUCT((HeapTuple) lfirst(cell));

		/* A partition's copy goes with its original. */
		if (!OidIsValid(trigger->tgparentid) && !(keep_our_own && is_our_own(trigger)))
			drop_trigger(trigger);
	}
}

/* Drops the statement triggers that have no row trigger beside them any more. */
void
lf_drop_stray_triggers(Oid table)
{
	ListCell *cell;

	foreach(cell, fence_triggers(table))
	{
		const FormData_pg_trigger *trigger = (Form_pg_trigger) GETSTRUCT((HeapTuple) lfirst(cell));
		Relation rel = table_open(trigger->tgrelid, AccessShareLock);
		bool is_stray = lf_find_row_trigger(rel, trigger->tgfoid) == NULL;

		table_close(rel, NoLock);
		if (is_stray)
			drop_trigger(trigger);
	}
}

/* pg_trigger.tgargs holds strings, each ended by a zero byte. */
static List *
split_arguments(Datum tgargs)
{
	const bytea *packed = DatumGetByteaPP(tgargs);
	const char *next = VARDATA_ANY(packed);
	const char *end = next + VARSIZE_ANY_EXHDR(packed);
	List *arguments = NIL;

	while (next < end)
	{
		char *argument = pnstrdup(next, end - next);

		arguments = lappend(arguments, makeString(argument));
		next += strlen(argument) + 1;
	}
	return arguments;
}

/* In place, so that the trigger keeps its name and events, and stays enabled or disabled. */
static void
store_arguments(Relation catalog, HeapTuple row, const List *arguments)
{
	int columns[] = {Anum_pg_trigger_tgnargs, Anum_pg_trigger_tgargs};
	bool nulls[lengthof(columns)] = {false};
	Datum values[lengthof(columns)];
	StringInfoData packed;
	const ListCell *cell;

	initStringInfo(&packed);
	foreach(cell, arguments)
	{
		appendStringInfoString(&packed, strVal(lfirst(cell)));
		appendStringInfoChar(&packed, '\0');
	}
	values[0] = Int16GetDatum((int16) list_length(arguments));
	values[1] = PointerGetDatum(cstring_to_text_with_len(packed.data, packed.len));
	CatalogTupleUpdate(catalog, &row->t_self,
					   heap_modify_tuple_by_cols(row, RelationGetDescr(catalog), lengthof(columns),
												 columns, values, nulls));
	CacheInvalidateRelcacheByRelid(((Form_pg_trigger) GETSTRUCT(row))->tgrelid);
}

void
lf_update_row_triggers(const Fence *fence)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	const List *arguments = lf_fence_arguments(fence);
	ListCell *cell;

	foreach(cell, fence_triggers(fence->table))
	{
		HeapTuple row = lfirst(cell);

		if (TRIGGER_FOR_ROW(((Form_pg_trigger) GETSTRUCT(row))->tgtype))
			store_arguments(catalog, row, arguments);
	}
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

static void
rename_column_in_trigger(Relation catalog, HeapTuple row, const char *old_name,
						 const char *new_name)
{
	bool is_null;
	bool changed = false;
	List *arguments = split_arguments(
		heap_getattr(row, Anum_pg_trigger_tgargs, RelationGetDescr(catalog), &is_null));
	ListCell *cell;

	foreach(cell, arguments)
	{
		if (foreach_current_index(cell) <= LF_ARGUMENT_KEY_COLUMN &&
			strcmp(strVal(lfirst(cell)), old_name) == 0)
		{
			lfirst(cell) = makeString(pstrdup(new_name));
			changed = true;
		}
	}
	if (changed)
		store_arguments(catalog, row, arguments);
}

void
lf_rename_column_in_triggers(Oid table, const char *old_name, const char *new_name)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	ListCell *cell;

	foreach(cell, fence_triggers(table))
		rename_column_in_trigger(catalog, lfirst(cell), old_name, new_name);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

PG_FUNCTION_INFO_V1(lockfence_trigger_argument);
Datum
lockfence_trigger_argument(PG_FUNCTION_ARGS)
{
	const List *arguments = split_arguments(PG_GETARG_DATUM(0));
	int position = PG_GETARG_INT32(1);
	const char *argument;

	if (position < 0 || position >= list_length(arguments))
		PG_RETURN_NULL();
	argument = strVal(list_nth(arguments, position));
	if (argument[0] == '\0')
		PG_RETURN_NULL();
	(void) pg_verifymbstr(argument, (int) strlen(argument), false);
	PG_RETURN_TEXT_P(cstring_to_text(argument));
}
