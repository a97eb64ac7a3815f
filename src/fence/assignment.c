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
#include "miscadmin.h"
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

/* The nodes whose output a Var of this node reads. There are none if it reads a table. */
static List *
inputs_of(const EState *executor, const Plan *plan, const Var *var)
{
	Plan *input;

	if (IsA(plan, Append))
		return ((const Append *) plan)->appendplans;
	if (IsA(plan, MergeAppend))
		return ((const MergeAppend *) plan)->mergeplans;

	if (IsA(plan, SubqueryScan))
		input = ((const SubqueryScan *) plan)->subplan;
	else if (IsA(plan, SetOp))
		input = compat_set_op_left_input(plan);
	else if (IsA(plan, CteScan))
		input =
			list_nth(executor->es_plannedstmt->subplans, ((const CteScan *) plan)->ctePlanId - 1);
	else if (var->varno != INNER_VAR)
		input = var->varno == OUTER_VAR ? outerPlan(plan) : NULL;
	else if (IsA(plan, ModifyTable) && ((const ModifyTable *) plan)->operation == CMD_MERGE)
		input = outerPlan(plan);
	else
		input = innerPlan(plan);

	/* What a write in WITH returns has passed the fence with the writer's own token. */
	return input == NULL || IsA(input, ModifyTable) ? NIL : list_make1(input);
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

/* Whether an expression of a plan node hands on, for any row, what the token column holds. */
static bool
/* NOLINTNEXTLINE(misc-no-recursion): a plan is a tree */
copies_stored_token(const EState *executor, const Fence *fence, const Plan *plan, const Expr *expr)
{
	const Var *var = (const Var *) expr;
	const List *inputs;
	const ListCell *cell;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (expr == NULL || !IsA(expr, Var))
		return false;
	if (var->varno == INDEX_VAR && IsA(plan, IndexOnlyScan))
		return copies_stored_token(
			executor, fence, plan,
			column_of(((const IndexOnlyScan *) plan)->indextlist, var->varattno));

	inputs = inputs_of(executor, plan, var);
	foreach(cell, inputs)
	{
		const Plan *input = lfirst(cell);

		if (copies_stored_token(executor, fence, input,
								column_of(input->targetlist, var->varattno)))
			return true;
	}
	return inputs == NIL && var->varno > 0 && !IS_SPECIAL_VARNO(var->varno) &&
		   is_token_column(fence, rt_fetch(var->varno, executor->es_range_table), var->varattno);
}

/* "columns" are those of a SET list, and "values" is the target list that computes them. */
static const Expr *
value_set_for(AttrNumber column, const List *columns, List *values)
{
	const ListCell *cell;

	foreach(cell, columns)
	{
		if (lfirst_int(cell) == column)
			return column_of(values, foreach_current_index(cell) + 1);
	}
	return NULL;
}

static Assignment
of_value(const EState *executor, const Fence *fence, const Plan *plan, const Expr *value)
{
	return value == NULL || copies_stored_token(executor, fence, plan, value)
			   ? LF_TOKEN_NOT_ASSIGNED
			   : LF_TOKEN_ASSIGNED;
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
			return of_value(node->state, fence, rows,
							value_set_for(fence->token_attnum,
										  list_nth(update->updateColnosLists, i),
										  rows->targetlist));
	}
	return LF_TOKEN_UNCERTAIN;
}

/* The plan numbers the columns as the table that the INSERT names does, and not as a partition. */
static Assignment
of_upsert(const ResultRelInfo *target, const Fence *fence)
{
	const PlanState *node = target->ri_onConflict->oc_ProjInfo->pi_state.parent;
	const ModifyTable *insert = castNode(ModifyTable, node->plan);
	Oid table = rt_fetch(linitial_int(insert->resultRelations), node->state->es_range_table)->relid;

	return of_value(node->state, fence, node->plan,
					value_set_for(get_attnum(table, fence->token_column), insert->onConflictCols,
								  insert->onConflictSet));
}

static StatementAssignment
for_all_rows(Assignment assignment)
{
	return (StatementAssignment){.is_known = true, .of_all_rows = assignment};
}

static StatementAssignment
of_merge(const EState *executor, const ResultRelInfo *target, const List *clauses,
		 const Fence *fence)
{
	StatementAssignment statement = {.is_known = true, .target = target};
	int updates = 0;
	const ListCell *cell;

	foreach(cell, clauses)
	{
		MergeActionState *clause = lfirst(cell);
		const MergeAction *action = clause->mas_action;
		const Expr *value;

		if (action->commandType != CMD_UPDATE)
			continue;
		updates++;
		statement.merge = castNode(ModifyTableState, clause->mas_proj->pi_state.parent);
		value = value_set_for(fence->token_attnum, action->updateColnos, action->targetList);
		if (of_value(executor, fence, statement.merge->ps.plan, value) == LF_TOKEN_ASSIGNED)
		{
			MemoryContext caller_context = MemoryContextSwitchTo(executor->es_query_cxt);

			statement.assigning_clauses = lappend(statement.assigning_clauses, clause);
			MemoryContextSwitchTo(caller_context);
		}
	}
	if (statement.assigning_clauses == NIL)
		return for_all_rows(LF_TOKEN_NOT_ASSIGNED);
	if (list_length(statement.assigning_clauses) == updates)
		return for_all_rows(LF_TOKEN_ASSIGNED);
	return statement;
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
		return of_merge(executor, target, clauses, fence);
	if (target->ri_onConflict != NULL)
		return for_all_rows(of_upsert(target, fence));

	/* Logical replication has no plan. */
	if (target->ri_projectNew == NULL)
		return for_all_rows(LF_TOKEN_ASSIGNED);
	return for_all_rows(of_update(target, fence));
}

Assignment
lf_token_assignment(const TriggerData *event, const Fence *fence, StatementAssignment *statement)
{
	const MergeActionState *clause;

	if (!statement->is_known)
		*statement = of_statement(event, fence);
	if (statement->merge == NULL)
		return statement->of_all_rows;

	clause = compat_running_merge_clause(statement->merge, statement->target);
	if (clause == NULL || clause->mas_action->commandType != CMD_UPDATE)
		return LF_TOKEN_UNCERTAIN;
	return list_member_ptr(statement->assigning_clauses, clause) ? LF_TOKEN_ASSIGNED
																 : LF_TOKEN_NOT_ASSIGNED;
}
