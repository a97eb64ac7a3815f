/*
 * visits.c
 *		The calls of one statement of enqueue, and whether it has news.
 *
 * Such a statement is a visit. It posts a call for each of its requests, and returns
 * once all are answered. A call whose claim must wait stays on that claim, like a
 * blocking one, so that a release and the next grant share a commit. sleepers.c
 * decides it, as "waiting", when its visit has news or may not sleep any longer.
 */
#include "postgres.h"

#include "lock/keeper/visits.h"

/* Failed calls of the process's last visit may still be listed. They go with the new one's. */
static Visit *
visit_of(Keeper *keeper, int process, uint64 id)
{
	Visit *visit = &keeper->visits[process];

	if (id > visit->id)
	{
		visit->id = id;
		visit->is_over = visit->was_allowed = false;
	}
	return visit;
}

void
visit_add(Keeper *keeper, Call *call)
{
	Visit *visit = visit_of(keeper, call->process, call->visit);

	if (dlist_is_empty(&visit->calls))
		dlist_push_tail(&keeper->open_visits, &visit->link);
	dlist_push_tail(&visit->calls, &call->visit_link);
}

void
visit_end(Keeper *keeper, int process, uint64 id)
{
	if (id != 0 && visit_of(keeper, process, id)->id == id)
		keeper->visits[process].is_over = true;
}

void
visit_note_decision(Keeper *keeper, Call *call)
{
	Visit *visit = &keeper->visits[call->process];

	if (call->visit_link.next != NULL)
	{
		dlist_delete(&call->visit_link);
		call->visit_link.next = NULL;
		if (dlist_is_empty(&visit->calls))
			dlist_delete(&visit->link);
	}
	if (call->reply.outcome != OUTCOME_WAITING && call->reply.outcome != OUTCOME_NONE)
		visit_end(keeper, call->process, call->visit);
}
