/*
 * ddl.c
 *		Event triggers that keep fences and marks in step with the schema.
 *
 * They leave a broken fence alone: its trigger says what is wrong at the next
 * write. They must create no trigger that a restore is about to create, and
 * make no mark that it is about to load.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "tcop/deparse_utility.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "common/shared.h"
#include "fence/admit.h"
#include "fence/install.h"
#include "fence/marks.h"
#include "fence/own_tables.h"
#include "fence/seed.h"
#include "fence/unfenced.h"

/* The command that named the table has locked it. */
static Oid
named_table(const RangeVar *name)
{
	return name == NULL ? InvalidOid : RangeVarGetRelid(name, NoLock, true);
}

/* The first column of a query's rows, which must be of a type that is passed by value. */
static List *
query_values(const char *query)
{
	MemoryContext caller_context = CurrentMemoryContext;
	List *values = NIL;

	SPI_connect();
	if (SPI_execute(query, true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", query);
	MemoryContextSwitchTo(caller_context);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		bool is_null;
		Datum *value = palloc(sizeof(Datum));

		*value = SPI_getbinval(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &is_null);
		values = lappend(values, value);
	}
	SPI_finish();
	return values;
}

/* False if the relation has no fence, or none whose columns can be read. */
static bool
find_fence(Oid table, Fence *fence)
{
	Relation rel = OidIsValid(table) ? try_relation_open(table, AccessShareLock) : NULL;
	const Trigger *trigger;
	bool found = false;

	if (rel == NULL)
		return false;
	trigger = rel->trigdesc == NULL ? NULL : lf_find_row_trigger(rel, lf_fence_function());
	if (trigger != NULL)
	{
		*fence = lf_read_fence(rel, trigger);
		found = lf_locate_columns(rel, fence);
	}
	relation_close(rel, AccessShareLock);
	return found;
}

/* A fence with no marks yet is left for its first write to seed. */
static void
reseed(const Fence *fence, Oid source, bool keys_are_new)
{
	if (!lf_read_floor(fence->table).exists)
		return;
	lf_forget_admissions();
	if (keys_are_new)
		lf_marks_merge_keys(fence->table);
	(void) lf_seed_marks(fence, source);
}

static void
after_new_partition(Oid partition)
{
	Fence fence;

	if (!find_fence(partition, &fence) || fence.table == partition)
		return;
	if (OidIsValid(get_trigger_oid(fence.table, LF_STATEMENT_TRIGGER, true)))
		lf_create_statement_triggers(partition);
	reseed(&fence, partition, false);
}

static void
after_new_child(Oid parent)
{
	Fence fence;

	if (find_fence(parent, &fence))
		ereport(WARNING,
				errmsg("the fence of table \"%s\" is no longer enforced", get_rel_name(parent)),
				errdetail("Writes to an inheritance child do not fire its parent's triggers."));
}

static void
after_create_table(Oid table, const CreateStmt *statement)
{
	ListCell *cell;

	if (statement->partbound != NULL)
	{
		after_new_partition(table);
		return;
	}
	if (statement->inhRelations == NIL)
		return;

	/* Not by name: CREATE SCHEMA has looked those up along another search path. */
	foreach(cell, query_values(psprintf("SELECT inhparent FROM pg_catalog.pg_inherits "
										"WHERE inhrelid OPERATOR(pg_catalog.=) '%u'",
										table)))
		after_new_child(DatumGetObjectId(*(Datum *) lfirst(cell)));
}

/* The column may hold new values. If they are keys, the old marks no longer tell whose they are. */
static void
after_column_rewrite(Oid table, const char *column, bool keeps_spelling)
{
	Fence fence;
	bool is_key;

	if (!find_fence(table, &fence))
		return;
	is_key = fence.key_column != NULL && strcmp(column, fence.key_column) == 0;
	if (is_key || strcmp(column, fence.token_column) == 0)
		reseed(&fence, table, is_key && !keeps_spelling);
}

/* Rows may have been loaded while the fence was off. */
static void
after_enable_trigger(Oid table, const char *name)
{
	Relation rel = relation_open(table, AccessShareLock);
	const Trigger *trigger = lf_find_row_trigger(rel, lf_fence_function());
	bool is_fence = trigger != NULL && (name == NULL || strcmp(name, trigger->tgname) == 0);
	Fence fence;

	relation_close(rel, AccessShareLock);
	if (is_fence && find_fence(table, &fence))
		reseed(&fence, table, false);
}

static void
after_alter_command(Oid table, const AlterTableCmd *command)
{
	const ColumnDef *column = (const ColumnDef *) command->def;
	const PartitionCmd *partition = (const PartitionCmd *) command->def;

	switch (command->subtype)
	{
		case AT_AttachPartition:
			after_new_partition(named_table(partition->name));
			break;
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
			lf_drop_stray_triggers(named_table(partition->name));
			break;
		case AT_AddInherit:
			after_new_child(named_table((const RangeVar *) command->def));
			break;
		case AT_DisableTrigAll:
		case AT_DisableTrigUser:
			lf_restore_trigger_modes(table, NULL);
			break;
		case AT_EnableTrigAll:
		case AT_EnableTrigUser:
		case AT_EnableTrig:
			lf_restore_trigger_modes(table, command->name);
			after_enable_trigger(table, command->name);
			break;
		case AT_EnableAlwaysTrig:
			after_enable_trigger(table, command->name);
			break;
		case AT_AddColumn:
			if (!command->missing_ok)
				after_column_rewrite(table, column->colname, false);
			break;
		case AT_AlterColumnType:
			after_column_rewrite(table, command->name, column->raw_default == NULL);
			break;
		default:
			break;
	}
}

static void
after_alter_table(const AlterTableStmt *statement)
{
	Oid table = named_table(statement->relation);
	ListCell *cell;

	if (!OidIsValid(table))
		return;
	foreach(cell, statement->cmds)
		after_alter_command(table, lfirst_node(AlterTableCmd, cell));
}

static void
after_rename(const RenameStmt *statement)
{
	Oid table;

	if (statement->renameType != OBJECT_COLUMN)
		return;
	table = named_table(statement->relation);
	if (!OidIsValid(table))
		return;

	/* It may take the place of a dropped key or token column. */
	after_column_rewrite(table, statement->newname, false);
	lf_rename_column_in_triggers(table, statement->subname, statement->newname);
}

static void
after_create_trigger(const CreateTrigStmt *statement)
{
	Oid table = named_table(statement->relation);
	Fence fence;

	lf_check_new_trigger(table, statement->trigname);

	/* Rows may have been written since an earlier trigger was dropped, which left its marks. */
	if (statement->row && strcmp(strVal(llast(statement->funcname)), "fence") == 0 &&
		find_fence(table, &fence) && fence.table == table)
		reseed(&fence, table, fence.key_column == NULL);
}

/* What is created may be only a part of the command, as in CREATE SCHEMA. */
static void
after_creations(void)
{
	ListCell *cell;

	foreach(cell, query_values("SELECT command FROM pg_catalog.pg_event_trigger_ddl_commands()"))
	{
		const CollectedCommand *part =
			(CollectedCommand *) DatumGetPointer(*(Datum *) lfirst(cell));
		const Node *statement = part->parsetree;

		if (part->type != SCT_Simple)
			continue;
		if (IsA(statement, CreateStmt) || IsA(statement, CreateForeignTableStmt))
			after_create_table(part->d.simple.address.objectId, (const CreateStmt *) statement);
		else if (IsA(statement, CreateTrigStmt))
			after_create_trigger((const CreateTrigStmt *) statement);
	}
}

static void
after_command(const Node *command)
{
	if (IsA(command, AlterTableStmt))
		after_alter_table((const AlterTableStmt *) command);
	else if (IsA(command, RenameStmt))
		after_rename((const RenameStmt *) command);
	else if (IsA(command, CreateSubscriptionStmt))
		lf_unsubscribe_own_tables(((const CreateSubscriptionStmt *) command)->subname);
	else if (IsA(command, AlterSubscriptionStmt))
		lf_unsubscribe_own_tables(((const AlterSubscriptionStmt *) command)->subname);
	else
		after_creations();
}

static void
after_drop(void)
{
	ListCell *cell;

	foreach(cell, query_values("SELECT objid FROM pg_catalog.pg_event_trigger_dropped_objects() "
							   "WHERE object_type OPERATOR(pg_catalog.=) 'table'"))
	{
		Oid table = DatumGetObjectId(*(Datum *) lfirst(cell));

		if (lf_marks_delete(table))
			lf_forget_unfenced_writes(table);
	}
}

PG_FUNCTION_INFO_V1(lockfence_follow_ddl);
Datum
lockfence_follow_ddl(PG_FUNCTION_ARGS)
{
	const EventTriggerData *event = (const EventTriggerData *) fcinfo->context;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("lockfence.follow_ddl() must be fired as an event trigger"));
	if (IsBinaryUpgrade)
		PG_RETURN_VOID();

	/* A command that ran CONCURRENTLY has given up its own. */
	PushActiveSnapshot(GetTransactionSnapshot());
	if (strcmp(event->event, "sql_drop") == 0)
		after_drop();
	else
		after_command(event->parsetree);
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
