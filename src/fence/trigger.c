/*
 * trigger.c
 *		lockfence.fence(): finds each write's token and key.
 *
 * As a row trigger it is the fence. As a statement trigger it fences TRUNCATE,
 * and prepares UPDATE and DELETE for the rows they may have to wait for.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"

#include "common/errors.h"
#include "common/settings.h"
#include "fence/admit.h"
#include "fence/assignment.h"
#include "fence/writers.h"
#include "fence/pending.h"
#include "fence/planned_token.h"
#include "fence/protocol.h"
#include "fence/reset.h"
#include "fence/unfenced.h"
#include "lock/for_fence.h"

#define NO_TOKEN 0

/* Kept from row to row of one statement on one table. */
typedef struct RowState
{
	Fence fence;
	UnfencedStatement *unfenced; /* NULL if a token is required */
	StatementAssignment assignment;
	ItemPointerData last_updated;
} RowState;

static void
pass_without_token(Relation rel, const Fence *fence, UnfencedStatement *unfenced, bool has_new_row)
{
	if (unfenced == NULL)
		ereport(ERROR, errcode(ERRCODE_LF_NO_TOKEN),
				errmsg("write to protected table \"%s\" has no fencing token",
					   RelationGetRelationName(rel)),
				has_new_row ? errhint("Call lockfence.use_token in this transaction, or assign the "
									  "token to column \"%s\".",
									  fence->token_column)
							: errhint("Call lockfence.use_token in this transaction."));
	lf_count_unfenced(fence, unfenced);
}

/*
 * The token that the transaction has set for writes under this key, if any.
 * lockfence.guard sets lockfence.token, so while that is unset, the only guards
 * are those that earlier rows brought. Later rows do not inherit their tokens.
 */
static int64
transaction_token(const Fence *fence, const char *key)
{
	int64 token;
	int64 guarded;

	if (!lf_session_token(&token))
		return NO_TOKEN;
	guarded = fence->lock == NULL ? NO_TOKEN : lf_guarded_token(lf_lock_name(fence, key));
	return guarded != NO_TOKEN ? guarded : token;
}

static bool
has_same_arguments(const Trigger *a, const Trigger *b)
{
	if (a->tgnargs != b->tgnargs || a->tgisclone != b->tgisclone)
		return false;
	for (int i = 0; i < a->tgnargs; i++)
	{
		if (strcmp(a->tgargs[i], b->tgargs[i]) != 0)
			return false;
	}
	return true;
}

static void
check_one_fence(Relation rel, Oid function)
{
	const Trigger *first = lf_find_row_trigger(rel, function);

	for (int i = 0; first != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *other = &rel->trigdesc->triggers[i];

		if (other->tgfoid == function && TRIGGER_FOR_ROW(other->tgtype) &&
			other->tgenabled != TRIGGER_DISABLED && !has_same_arguments(first, other))
			ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
					errmsg("triggers \"%s\" and \"%s\" put different fences on table \"%s\"",
						   first->tgname, other->tgname, RelationGetRelationName(rel)),
					errhint("A table has one fence. Drop one of them."));
	}
}

static RowState *
begin_rows(const TriggerData *event, MemoryContext lifetime)
{
	MemoryContext caller_context = MemoryContextSwitchTo(lifetime);
	Relation rel = event->tg_relation;
	const Trigger *trigger = event->tg_trigger;
	RowState *state = palloc0(sizeof(RowState));

	state->fence = lf_read_fence(rel, trigger);
	state->unfenced = lf_unfenced_statement(&state->fence, lifetime);
	ItemPointerSetInvalid(&state->last_updated);
	MemoryContextSwitchTo(caller_context);

	lf_check_columns(rel, &state->fence);
	if (TRIGGER_FOR_INSERT(trigger->tgtype) || TRIGGER_FOR_UPDATE(trigger->tgtype))
		lf_check_fires_last(rel, trigger->tgname, trigger->tgfoid);
	check_one_fence(rel, trigger->tgfoid);
	return state;
}

/* False if the row's token column is null. */
static bool
read_token_column(const TriggerData *event, const Fence *fence, HeapTuple row, int64 *token)
{
	bool is_null;
	Datum value =
		heap_getattr(row, fence->token_attnum, RelationGetDescr(event->tg_relation), &is_null);

	*token = is_null ? NO_TOKEN : DatumGetInt64(value);
	return !is_null;
}

static bool
update_assigns_token(const TriggerData *event, RowState *state, int64 value)
{
	Assignment assignment = lf_token_assignment(event, &state->fence, &state->assignment);
	int64 stored;

	if (assignment == LF_TOKEN_ASSIGNED || assignment == LF_TOKEN_NOT_ASSIGNED)
		return assignment == LF_TOKEN_ASSIGNED;

	/* A value that the row did not have cannot be inherited. */
	if (!read_token_column(event, &state->fence, event->tg_trigtuple, &stored) || stored != value)
		return true;

	/* Also where the token is optional, since this may be a stale one. */
	if (assignment == LF_TOKEN_UNCERTAIN)
		ereport(ERROR, errcode(ERRCODE_LF_NO_TOKEN),
				errmsg("cannot tell whether write to protected table \"%s\" has a fencing token",
					   RelationGetRelationName(event->tg_relation)),
				errdetail("Column \"%s\" keeps its value, and may not have been assigned.",
						  state->fence.token_column),
				errhint("Call lockfence.use_token in this transaction, or assign the token in "
						"every UPDATE clause."));
	return false;
}

static bool
assigns_token_column(const TriggerData *event, RowState *state, int64 value)
{
	const UnfencedStatement *unfenced = state->unfenced;

	if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
		return update_assigns_token(event, state, value);
	return unfenced == NULL || !unfenced->is_moving_row || unfenced->moving_token != value;
}

/* Settles the token of a row that is about to be stored, and returns the row that carries it. */
static HeapTuple
stamp(const TriggerData *event, RowState *state, HeapTuple row, const char *key, int64 *token)
{
	int attnum = state->fence.token_attnum;
	int64 in_column;
	bool has_value = read_token_column(event, &state->fence, row, &in_column);
	bool is_null = false;
	Datum value;

	*token = transaction_token(&state->fence, key);
	if (*token == NO_TOKEN && has_value && assigns_token_column(event, state, in_column))
	{
		lf_check_token(in_column);
		*token = in_column;
	}
	if (*token == NO_TOKEN || *token == in_column)
		return row;
	value = Int64GetDatum(*token);
	return heap_modify_tuple_by_cols(row, RelationGetDescr(event->tg_relation), 1, &attnum, &value,
									 &is_null);
}

/* "assigned" is the token that an UPDATE brings in the new row. */
static void
admit_old_row(const TriggerData *event, RowState *state, int64 assigned)
{
	Relation rel = event->tg_relation;
	MarkId id = {.table = state->fence.table,
				 .key = lf_row_key(&state->fence, rel, event->tg_trigtuple)};
	int64 token = transaction_token(&state->fence, id.key);

	if (token == NO_TOKEN)
		token = assigned;
	if (token == NO_TOKEN)
	{
		pass_without_token(rel, &state->fence, state->unfenced,
						   TRIGGER_FIRED_BY_UPDATE(event->tg_event));
		return;
	}
	if (id.key != NULL)
		lf_publish_row(id, RelationGetRelid(rel), event->tg_trigtuple->t_self);
	lf_admit(&state->fence, id.key, token);
}

static HeapTuple
fence_insert(const TriggerData *event, RowState *state)
{
	const char *key = lf_row_key(&state->fence, event->tg_relation, event->tg_trigtuple);
	int64 token;
	HeapTuple row = stamp(event, state, event->tg_trigtuple, key, &token);

	if (state->unfenced != NULL)
		state->unfenced->is_moving_row = false;
	if (token == NO_TOKEN)
		pass_without_token(event->tg_relation, &state->fence, state->unfenced, true);
	else
		lf_admit(&state->fence, key, token);
	return row;
}

static HeapTuple
fence_update(const TriggerData *event, RowState *state)
{
	const char *key = lf_row_key(&state->fence, event->tg_relation, event->tg_newtuple);
	int64 token;
	HeapTuple row = stamp(event, state, event->tg_newtuple, key, &token);

	admit_old_row(event, state, token);
	if (key != NULL && token != NO_TOKEN)
		lf_admit(&state->fence, key, token);

	state->last_updated = event->tg_trigtuple->t_self;
	if (state->unfenced != NULL)
	{
		state->unfenced->is_moving_row = false;
		state->unfenced->moving_token = NO_TOKEN;
		if (token == NO_TOKEN)
			(void) read_token_column(event, &state->fence, row, &state->unfenced->moving_token);
	}
	return row;
}

/* An UPDATE that moves a row to another partition deletes it here, and then inserts it there. */
static HeapTuple
fence_delete(const TriggerData *event, RowState *state)
{
	bool is_move = ItemPointerIsValid(&state->last_updated) &&
				   ItemPointerEquals(&state->last_updated, &event->tg_trigtuple->t_self);

	if (!is_move)
		admit_old_row(event, state, NO_TOKEN);
	if (state->unfenced != NULL)
		state->unfenced->is_moving_row = is_move;
	return event->tg_trigtuple;
}

static HeapTuple
fence_row(const TriggerData *event, FmgrInfo *call)
{
	RowState *state = call->fn_extra;

	if (state == NULL)
		call->fn_extra = state = begin_rows(event, call->fn_mcxt);

	if (TRIGGER_FIRED_BY_INSERT(event->tg_event))
		return fence_insert(event, state);
	if (TRIGGER_FIRED_BY_DELETE(event->tg_event))
		return fence_delete(event, state);
	if (lf_is_resetting(state->fence.table))
		return event->tg_newtuple;
	return fence_update(event, state);
}

static void
fence_truncate(Relation rel, Fence *fence, MemoryContext lifetime)
{
	UnfencedStatement *unfenced = lf_unfenced_statement(fence, lifetime);
	int64 token = transaction_token(fence, NULL);

	if (fence->key_column != NULL && (token != NO_TOKEN || unfenced == NULL))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot truncate table \"%s\", which is fenced per key",
					   RelationGetRelationName(rel)),
				errhint("Use DELETE, which passes the mark of each key."));
	if (token == NO_TOKEN)
		pass_without_token(rel, fence, unfenced, false);
	else
		lf_admit(fence, NULL, token);
}

static void
prepare_for_row_locks(Relation rel, const Fence *fence, MemoryContext lifetime)
{
	int64 token = transaction_token(fence, NULL);

	if (token == NO_TOKEN)
		token = lf_planned_token(RelationGetRelid(rel), fence->token_column);
	if (token < 1 || lf_is_resetting(fence->table))
		return;

	lf_begin_row_waits(fence, token, lifetime);

	/* Better now than later with a row locked, which the raiser may want. */
	if (fence->key_column == NULL)
		lf_wait_for_raiser(fence->table, token, fence->lock == NULL);
}

static void
fence_statement(const TriggerData *event, MemoryContext lifetime)
{
	Relation rel = event->tg_relation;
	const Trigger *row_trigger = lf_find_row_trigger(rel, event->tg_trigger->tgfoid);
	Fence fence;

	if (row_trigger == NULL)
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("table \"%s\" has no FOR EACH ROW trigger for lockfence.fence()",
					   RelationGetRelationName(rel)),
				errhint("Call lockfence.protect or lockfence.unprotect."));
	fence = lf_read_fence(rel, row_trigger);
	lf_check_columns(rel, &fence);

	if (TRIGGER_FIRED_BY_TRUNCATE(event->tg_event))
	{
		check_one_fence(rel, row_trigger->tgfoid);
		fence_truncate(rel, &fence, lifetime);
	}
	else if (!TRIGGER_FIRED_BY_INSERT(event->tg_event))
		prepare_for_row_locks(rel, &fence, lifetime);
}

PG_FUNCTION_INFO_V1(lockfence_fence);
Datum
lockfence_fence(PG_FUNCTION_ARGS)
{
	const TriggerData *event = (const TriggerData *) fcinfo->context;
	const FormData_pg_class *table;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_BEFORE(event->tg_event))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("lockfence.fence() must be fired as a BEFORE trigger"),
				errhint("lockfence.protect creates the right triggers."));
	table = event->tg_relation->rd_rel;
	lf_check_fenceable(NameStr(table->relname), table->relkind, table->relpersistence);

	if (TRIGGER_FIRED_FOR_ROW(event->tg_event))
		return PointerGetDatum(fence_row(event, fcinfo->flinfo));
	fence_statement(event, fcinfo->flinfo->fn_mcxt);
	return PointerGetDatum(NULL);
}
