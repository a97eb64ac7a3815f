/*
 * planned_token.c
 *		The token that an UPDATE is going to assign, before it has read a row.
 *
 * An UPDATE locks a row before it fires the row trigger. To get past a stale
 * transaction that holds the row, it must know its token sooner than that, and
 * only the plan can tell. Nothing is admitted on this evidence.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/plannodes.h"
#include "parser/parsetree.h"
#include "tcop/pquery.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "fence/planned_token.h"

static int64
integer_value(Oid type, Datum value, bool is_null)
{
	if (is_null)
		return 0;
	switch (type)
	{
		case INT2OID:
			return DatumGetInt16(value);
		case INT4OID:
			return DatumGetInt32(value);
		case INT8OID:
			return DatumGetInt64(value);
		default:
			return 0;
	}
}

static int64
parameter_value(const Param *param)
{
	const ParamListInfoData *given = ActivePortal->portalParams;
	const ParamExternData *value;

	if (param->paramkind != PARAM_EXTERN || given == NULL || given->paramFetch != NULL ||
		param->paramid > given->numParams)
		return 0;
	value = &given->params[param->paramid - 1];
	return integer_value(value->ptype, value->value, value->isnull);
}

/* What computes an output column of a plan, below the nodes that only hand it on. */
static const Expr *
source_of_column(const Plan *plan, AttrNumber column)
{
	while (plan != NULL)
	{
		const TargetEntry *entry = get_tle_by_resno(plan->targetlist, column);

		if (entry == NULL)
			return NULL;
		if (!IsA(entry->expr, Var) || ((const Var *) entry->expr)->varno != OUTER_VAR)
			return entry->expr;

		column = ((const Var *) entry->expr)->varattno;
		if (IsA(plan, Append) && ((const Append *) plan)->appendplans != NIL)
			plan = linitial(((const Append *) plan)->appendplans);
		else
			plan = outerPlan(plan);
	}
	return NULL;
}

static int64
fixed_value(const Expr *expr)
{
	if (expr == NULL)
		return 0;
	if (IsA(expr, FuncExpr))
	{
		const FuncExpr *cast = (const FuncExpr *) expr;

		if (cast->funcid != F_INT8_INT4 && cast->funcid != F_INT8_INT2)
			return 0;
		expr = linitial(cast->args);
	}
	if (IsA(expr, Const))
	{
		const Const *constant = (const Const *) expr;

		return integer_value(constant->consttype, constant->constvalue, constant->constisnull);
	}
	return IsA(expr, Param) ? parameter_value((const Param *) expr) : 0;
}

int64
lf_planned_token(Oid table, const char *column)
{
	const PlannedStmt *statement = ActivePortal == NULL ? NULL : PortalGetPrimaryStmt(ActivePortal);
	const ModifyTable *update;
	AttrNumber attnum;
	ListCell *cell;

	if (statement == NULL || statement->commandType != CMD_UPDATE ||
		!IsA(statement->planTree, ModifyTable))
		return 0;
	update = (const ModifyTable *) statement->planTree;
	if (rt_fetch(update->nominalRelation, statement->rtable)->relid != table)
		return 0;

	attnum = get_attnum(rt_fetch(linitial_int(update->resultRelations), statement->rtable)->relid,
						column);
	foreach(cell, linitial(update->updateColnosLists))
	{
		if (lfirst_int(cell) == attnum)
			return fixed_value(source_of_column(outerPlan(update),
												(AttrNumber) (foreach_current_index(cell) + 1)));
	}
	return 0;
}
