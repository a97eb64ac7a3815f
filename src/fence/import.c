/*
 * import.c
 *		Merges the marks that a restore or a subscription brings, so that none falls.
 *
 * Only they write marks through SQL. A mark may be for a table that is not here,
 * or that has been protected and written here as well.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "replication/logicalworker.h"

#include "common/relations.h"
#include "fence/marks.h"
#include "fence/protocol.h"

/* Returns whether the row is to be inserted as it is. */
static bool
merge_inserted(Mark incoming)
{
	Mark mark = {.id = incoming.id};
	Mark floor;

	if (!OidIsValid(mark.id.table))
		return false;
	floor = lf_read_floor(mark.id.table);
	if (mark.id.key == NULL)
	{
		if (floor.exists)
			(void) lf_raise_floor(mark.id.table, incoming.token);
		return !floor.exists;
	}

	/* A dump has a key below the dump's own floor if reset_fence has put it there. */
	lf_mark_read(&mark);
	if (!mark.exists && (!floor.exists || (floor.created_by_me && !IsLogicalWorker())))
		return true;

	/* A key below the floor gets a row too, or the publisher's later updates would find none. */
	lf_hold_key_mark(&mark, mark.exists ? incoming.token : Max(incoming.token, floor.token));
	return false;
}

static bool
is_covered_by_floor(Mark mark)
{
	return mark.id.key != NULL && mark.token <= lf_read_floor(mark.id.table).token;
}

/* A trigger cannot skip a TRUNCATE, and an error would stall the subscription. */
static void
outlast_truncation(TriggerEvent event)
{
	static Tuplestorestate *saved;

	if (TRIGGER_FIRED_BEFORE(event))
		saved = lf_marks_save();
	else if (saved != NULL)
	{
		lf_marks_put_back(saved);
		saved = NULL;
	}
}

PG_FUNCTION_INFO_V1(lockfence_import_mark);
Datum
lockfence_import_mark(PG_FUNCTION_ARGS)
{
	const TriggerData *event = (const TriggerData *) fcinfo->context;
	HeapTuple row;
	Mark mark;
	bool passes;

	/* It checks no rights, so it must not take rows from a table of the caller's. */
	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!(TRIGGER_FIRED_FOR_ROW(event->tg_event) || TRIGGER_FIRED_BY_TRUNCATE(event->tg_event)) ||
		RelationGetRelid(event->tg_relation) != lf_relation_oid(LF_MARKS))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("lockfence.import_mark() must be fired for a row of lockfence.fence_marks"));

	if (TRIGGER_FIRED_BY_TRUNCATE(event->tg_event))
	{
		if (IsLogicalWorker())
			outlast_truncation(event->tg_event);
		return PointerGetDatum(NULL);
	}

	row = TRIGGER_FIRED_BY_UPDATE(event->tg_event) ? event->tg_newtuple : event->tg_trigtuple;
	mark = lf_mark_in_row(event->tg_relation, row);

	/* A worker has locked the current version of the row that it updates or deletes. */
	if (TRIGGER_FIRED_BY_INSERT(event->tg_event))
		passes = merge_inserted(mark);
	else if (!IsLogicalWorker())
		passes = true;
	else if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
		passes = mark.token > lf_mark_in_row(event->tg_relation, event->tg_trigtuple).token;
	else
		passes = is_covered_by_floor(mark);
	return PointerGetDatum(passes ? row : NULL);
}
