/*
 * assignment.c
 *		Whether an update assigns the token column, or inherits a stored token.
 *
 * A trigger is told which columns its statement names, and that is not enough.
 * For a MERGE it gets the columns of all clauses together. A rule turns a column
 * that the client left out into a copy of the stored value. A foreign key's
 * action names every column of the key. So this file reads the running plan.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/partition.h"
#include "executor/executor.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "common/compat.h"
#include "fence/assignment.h"

/*
 * Returns the executor state that owns a slot, or NULL.
 *
 * PostgreSQL hands it to no trigger, and an executor hook would miss the
 * statement whose trigger loads this library. But it is the first allocation in
 * its memory context, so it has the same place in every context of that kind.
 */
static const EState *
executor_of(const TupleTableSlot *slot)
{
	static const char *context_name;
	static ptrdiff_t offset;
	const EState *executor;

	if (context_name == NULL)
	{
		EState *sample = CreateExecutorState();

		offset = (char *) sample - (char *) sample->es_query_cxt;
		context_name = sample->es_query_cxt->name;
		FreeExecutorState(sample);
	}
	if (slot->tts_mcxt->name != context_name || offset < 0 || offset >= ALLOCSET_DEFAULT_INITSIZE)
		return NULL;
	executor = (const EState *) ((const char *) slot->tts_mcxt + offset);
	return IsA(executor, EState) && executor->es_query_cxt == slot->tts_mcxt ? executor : NULL;
}

static const ResultRelInfo *
find_target(const List *targets, const TriggerData *event)
{
	const ListCell *cell;

	foreach(cell, targets)
	{
		const ResultRelInfo *target = lfirst(cell);

		if (target->ri_TrigOldSlot == event->tg_trigslot)
			return target;
	}
	return NULL;
}

/* The node whose output a Var of this node reads, or NULL if it reads no other node. */
static const Plan *
input_of(const Plan *plan, const Var *var)
{
	if (IsA(plan, SubqueryScan))
		return ((const SubqueryScan *) plan)->subplan;
	if (IsA(plan, Append))
		return linitial(((const Append *) plan)->appendplans);
	if (IsA(plan, MergeAppend))
		return linitial(((const MergeAppend *) plan)->mergeplans);
	if (var->varno == INNER_VAR)
		return IsA(plan, ModifyTable) ? outerPlan(plan) : innerPlan(plan);
	return var->varno == OUTER_VAR ? outerPlan(plan) : NULL;
}

static const Expr *
column_of(List *target_list, int number)
{
	const TargetEntry *entry = get_tle_by_resno(target_list, (AttrNumber) number);

	return entry == NULL ? NULL : entry->expr;
}

static bool
is_token_column(const Fence *fence, const RangeTblEntry *source, AttrNumber column)
{
	return source->rtekind == RTE_RELATION &&
		   (source->relid == fence->table ||
			list_member_oid(get_partition_ancestors(source->relid), fence->table)) &&
		   column == get_attnum(source->relid, fence->token_column);
}

/* Whether an expression of a plan node only hands on what the table's token column holds. */
static bool
copies_stored_token(const EState *executor, const Fence *fence, const Plan *plan, const Expr *expr)
{
	while (expr != NULL && IsA(expr, Var))
	{
		const Var *var = (const Var *) expr;
		const Plan *input = input_of(plan, var);

		if (input != NULL)
		{
			plan = input;
			expr = column_of(input->targetlist, var->varattno);
		}
		else if (var->varno == INDEX_VAR && IsA(plan, IndexOnlyScan))
			expr = column_of(((const IndexOnlyScan *) plan)->indextlist, var->varattno);
		else
			return !IS_SPECIAL_VARNO(var->varno) &&
				   is_token_column(fence, rt_fetch(var->varno, executor->es_range_table),
								   var->varattno);
	}
	return false;
}

/* "columns" are those of a SET list, and "values" is the node's target list that computes them. */
static Assignment
of_set_list(const EState *executor, const Fence *fence, const Plan *plan, const List *columns,
			List *values)
{
	const ListCell *cell;

	foreach(cell, columns)
	{
		if (lfirst_int(cell) == fence->token_attnum &&
			!copies_stored_token(executor, fence, plan,
								 column_of(values, foreach_current_index(cell) + 1)))
			return LF_TOKEN_ASSIGNED;
	}
	return LF_TOKEN_NOT_ASSIGNED;
}

static Assignment
of_update(const ResultRelInfo *target, const Fence *fence)
{
	const PlanState *node = target->ri_projectNew->pi_state.parent;
	const ModifyTable *update = castNode(ModifyTable, node->plan);
	const Plan *rows = outerPlan(update);

	for (int i = 0; i < list_length(update->resultRelations); i++)
	{
		if ((Index) list_nth_int(update->resultRelations, i) == target->ri_RangeTableIndex)
			return of_set_list(node->state, fence, rows, list_nth(update->updateColnosLists, i),
							   rows->targetlist);
	}
	return LF_TOKEN_UNCERTAIN;
}

static Assignment
of_merge_clause(const MergeActionState *clause, const Fence *fence)
{
	const PlanState *node;

	if (clause == NULL || clause->mas_action->commandType != CMD_UPDATE)
		return LF_TOKEN_UNCERTAIN;
	node = clause->mas_proj->pi_state.parent;
	return of_set_list(node->state, fence, node->plan, clause->mas_action->updateColnos,
					   clause->mas_action->targetList);
}

static StatementAssignment
for_all_rows(Assignment assignment)
{
	return (StatementAssignment){.is_known = true, .of_all_rows = assignment};
}

static StatementAssignment
of_merge(const ResultRelInfo *target, const List *clauses, const Fence *fence)
{
	Assignment so_far = LF_TOKEN_UNCERTAIN;
	const ListCell *cell;

	foreach(cell, clauses)
	{
		const MergeActionState *clause = lfirst(cell);
		Assignment assignment;

		if (clause->mas_action->commandType != CMD_UPDATE)
			continue;
		assignment = of_merge_clause(clause, fence);
		if (so_far != LF_TOKEN_UNCERTAIN && assignment != so_far)
			return (StatementAssignment){
				.is_known = true,
				.merge = castNode(ModifyTableState, clause->mas_proj->pi_state.parent),
				.target = target,
			};
		so_far = assignment;
	}
	return for_all_rows(so_far);
}

static StatementAssignment
of_statement(const TriggerData *event, const Fence *fence)
{
	const EState *executor;
	const ResultRelInfo *target;
	const List *clauses;

	if (!bms_is_member(fence->token_attnum - FirstLowInvalidHeapAttributeNumber,
					   event->tg_updatedcols))
		return for_all_rows(LF_TOKEN_NOT_ASSIGNED);

	executor = executor_of(event->tg_trigslot);
	if (executor == NULL)
		return for_all_rows(LF_TOKEN_UNCERTAIN);

	/* Of all writes, only a foreign key's leaves its AFTER triggers to the outer statement. */
	if ((executor->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS) != 0)
		return for_all_rows(LF_TOKEN_CASCADED);

	target = find_target(executor->es_opened_result_relations, event);
	if (target == NULL)
		target = find_target(executor->es_tuple_routing_result_relations, event);
	if (target == NULL)
		return for_all_rows(LF_TOKEN_UNCERTAIN);

	clauses = compat_merge_clauses_for_old_rows(target);
	if (clauses != NIL)
		return of_merge(target, clauses, fence);

	/*
	 * ON CONFLICT has one SET list, and the row that it proposed has passed the fence with the
	 * writer's own token. Logical replication has no plan.
	 */
	if (target->ri_onConflict != NULL || target->ri_projectNew == NULL)
		return for_all_rows(LF_TOKEN_ASSIGNED);
	return for_all_rows(of_update(target, fence));
}

Assignment
lf_token_assignment(const TriggerData *event, const Fence *fence, StatementAssignment *statement)
{
	if (!statement->is_known)
		*statement = of_statement(event, fence);
	if (statement->merge == NULL)
		return statement->of_all_rows;
	return of_merge_clause(compat_running_merge_clause(statement->merge, statement->target), fence);
}
