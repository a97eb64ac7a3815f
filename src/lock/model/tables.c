/*
 * tables.c
 *		What the modules share that read and write our tables below the executor,
 *		and the triggers for those tables, which only other processes fire.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/compat.h"
#include "lock/model/tables.h"

static bool
has_type(const FormData_pg_attribute *column, Oid type)
{
	if (type == ANY_ROLE_TYPE)
		return column->attbyval && column->attlen == sizeof(Oid) && !column->attisdropped;
	return column->atttypid == type;
}

void
table_check_columns(Relation table, const Oid *types, int count)
{
	TupleDesc columns = RelationGetDescr(table);
	bool expected = columns->natts == count;

	for (int i = 0; expected && i < count; i++)
		expected = has_type(TupleDescAttr(columns, i), types[i]);
	if (!expected)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s.%s\" is not as this library expects it", LF_SCHEMA,
					   RelationGetRelationName(table)),
				errdetail("It has other columns."),
				errhint("Undo the change, or run ALTER EXTENSION lockfence UPDATE."));
}

Relation
table_open_checked(LfRelation relation, LOCKMODE mode, const Oid *types, int count)
{
	Relation table = table_open(lf_relation_oid(relation), mode);

	table_check_columns(table, types, count);
	return table;
}

bool
table_try_delete(Relation table, ItemPointer row, bool wait)
{
	TM_FailureData failure;

	return heap_delete(table, row, GetCurrentCommandId(true), InvalidSnapshot, wait, &failure,
					   false) == TM_Ok;
}

uint64
table_run_sql(const char *sql)
{
	uint64 rows;

	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	rows = SPI_processed;
	SPI_finish();
	return rows;
}

static const TriggerData *
trigger_data(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("this function must be called as a trigger"));
	return (const TriggerData *) fcinfo->context;
}

PG_FUNCTION_INFO_V1(lockfence_announce_change);
Datum
lockfence_announce_change(PG_FUNCTION_ARGS)
{
	lf_announce_change(RelationGetRelid(trigger_data(fcinfo)->tg_relation));
	return PointerGetDatum(NULL);
}

/* A restore may also run with session_replication_role = replica, and its rows are wanted. */
PG_FUNCTION_INFO_V1(lockfence_discard_replicated);
Datum
lockfence_discard_replicated(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = trigger_data(fcinfo);

	if (IsLogicalWorker())
		return PointerGetDatum(NULL);
	return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newtuple
																	  : trigger->tg_trigtuple);
}

/* It raises the error that CREATE RULE would, but before that has locked the table. */
PG_FUNCTION_INFO_V1(lockfence_check_rule_owner);
Datum
lockfence_check_rule_owner(PG_FUNCTION_ARGS)
{
	RangeVar *name;
	Oid table;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo) ||
		!IsA(((const EventTriggerData *) fcinfo->context)->parsetree, RuleStmt))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("this function must be called as an event trigger for CREATE RULE"));
	name = ((const RuleStmt *) ((const EventTriggerData *) fcinfo->context)->parsetree)->relation;
	table = RangeVarGetRelid(name, NoLock, false);
	if (get_rel_namespace(table) == get_namespace_oid(LF_SCHEMA, false) &&
		!compat_owns_relation(table, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(table)),
					   name->relname);

	/* CREATE RULE looks the name up again, and could find ours if this table had gone by then. */
	if (name->schemaname == NULL)
	{
		const char *schema = get_namespace_name(get_rel_namespace(table));

		if (schema == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
					errmsg("relation \"%s\" does not exist", name->relname));
		name->schemaname = MemoryContextStrdup(GetMemoryChunkContext(name), schema);
	}
	PG_RETURN_VOID();
}
