/*
 * trigger.c
 *		lockfence.fence(): finds each write's token and key.
 *
 * As a row trigger it is the fence. As a statement trigger it fences TRUNCATE,
 * and prepares UPDATE and DELETE for the rows they may have to wait for.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"

#include "common/errors.h"
#include "common/settings.h"
#include "fence/admit.h"
#include "fence/claims.h"
#include "fence/eviction.h"
#include "fence/planned_token.h"
#include "fence/protocol.h"
#include "fence/reset.h"

/* Kept from row to row of one statement on one table. */
typedef struct RowState
{
	Fence fence;
	ItemPointerData last_updated;
} RowState;

static void
refuse_without_token(Relation rel, const Fence *fence, bool has_new_row)
{
	ereport(ERROR, errcode(ERRCODE_LF_NO_TOKEN),
			errmsg("write to protected table \"%s\" has no fencing token",
				   RelationGetRelationName(rel)),
			has_new_row ? errhint("Call lockfence.use_token in this transaction, or assign the "
								  "token to column \"%s\".",
								  fence->token_column)
						: errhint("Call lockfence.use_token in this transaction."));
}

static int64
session_token_or_refuse(Relation rel, const Fence *fence)
{
	int64 token;

	if (!lf_session_token(&token))
		refuse_without_token(rel, fence, false);
	return token;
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

static RowState *
begin_rows(const TriggerData *event, MemoryContext lifetime)
{
	MemoryContext caller_context = MemoryContextSwitchTo(lifetime);
	Relation rel = event->tg_relation;
	const Trigger *trigger = event->tg_trigger;
	const Trigger *first = lf_find_row_trigger(rel, trigger->tgfoid);
	RowState *state = palloc(sizeof(RowState));

	state->fence = lf_read_fence(rel, trigger);
	ItemPointerSetInvalid(&state->last_updated);
	MemoryContextSwitchTo(caller_context);

	lf_check_columns(rel, &state->fence);
	if (TRIGGER_FOR_INSERT(trigger->tgtype) || TRIGGER_FOR_UPDATE(trigger->tgtype))
		lf_check_fires_last(rel, trigger->tgname, trigger->tgfoid);
	if (first != NULL && !has_same_arguments(first, trigger))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("triggers \"%s\" and \"%s\" put different fences on table \"%s\"",
					   first->tgname, trigger->tgname, RelationGetRelationName(rel)),
				errhint("A table has one fence. Drop one of them."));
	return state;
}

/* Settles the token of a row that is about to be stored, and returns the row that carries it. */
static HeapTuple
stamp(const TriggerData *event, const Fence *fence, HeapTuple row, int64 *token)
{
	TupleDesc columns = RelationGetDescr(event->tg_relation);
	int attnum = fence->token_attnum;
	bool is_null;
	Datum value = heap_getattr(row, attnum, columns, &is_null);

	if (lf_session_token(token))
	{
		if (!is_null && DatumGetInt64(value) == *token)
			return row;
		value = Int64GetDatum(*token);
		is_null = false;
		return heap_modify_tuple_by_cols(row, columns, 1, &attnum, &value, &is_null);
	}

	if (is_null ||
		(TRIGGER_FIRED_BY_UPDATE(event->tg_event) &&
		 !bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, event->tg_updatedcols)))
		refuse_without_token(event->tg_relation, fence, true);
	*token = DatumGetInt64(value);
	lf_check_token(*token);
	return row;
}

static void
admit_new_row(Fence *fence, Relation rel, HeapTuple row, int64 token)
{
	lf_admit(fence, fence->key_column == NULL ? NULL : lf_row_key(fence, rel, row), token);
}

static void
admit_old_row(Fence *fence, Relation rel, HeapTuple row, int64 token)
{
	MarkId id = {.table = fence->table};

	if (fence->key_column != NULL)
	{
		id.key = lf_row_key(fence, rel, row);
		lf_claim_row(id, RelationGetRelid(rel), row->t_self);
	}
	lf_admit(fence, id.key, token);
}

static HeapTuple
fence_insert(const TriggerData *event, RowState *state)
{
	int64 token;
	HeapTuple row = stamp(event, &state->fence, event->tg_trigtuple, &token);

	admit_new_row(&state->fence, event->tg_relation, row, token);
	return row;
}

static HeapTuple
fence_update(const TriggerData *event, RowState *state)
{
	int64 token;
	HeapTuple row = stamp(event, &state->fence, event->tg_newtuple, &token);

	admit_old_row(&state->fence, event->tg_relation, event->tg_trigtuple, token);
	if (state->fence.key_column != NULL)
		admit_new_row(&state->fence, event->tg_relation, row, token);
	state->last_updated = event->tg_trigtuple->t_self;
	return row;
}

static HeapTuple
fence_delete(const TriggerData *event, RowState *state)
{
	HeapTuple row = event->tg_trigtuple;

	/* An UPDATE that moves a row to another partition deletes it here, and has been admitted. */
	if (ItemPointerIsValid(&state->last_updated) &&
		ItemPointerEquals(&state->last_updated, &row->t_self))
		return row;

	admit_old_row(&state->fence, event->tg_relation, row,
				  session_token_or_refuse(event->tg_relation, &state->fence));
	return row;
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
fence_truncate(Relation rel, Fence *fence)
{
	if (fence->key_column != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot truncate table \"%s\", which is fenced per key",
					   RelationGetRelationName(rel)),
				errhint("Use DELETE, which passes the mark of each key."));
	lf_admit(fence, NULL, session_token_or_refuse(rel, fence));
}

static void
prepare_for_row_locks(Relation rel, const Fence *fence, MemoryContext lifetime)
{
	int64 token;

	if (!lf_session_token(&token))
		token = lf_planned_token(RelationGetRelid(rel), fence->token_column);
	if (token < 1 || lf_is_resetting(fence->table))
		return;

	lf_watch_statement(fence, token, lifetime);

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
		fence_truncate(rel, &fence);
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
