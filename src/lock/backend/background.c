/*
 * background.c
 *		Packs any number of locks into background calls.
 *
 * The first few are posted like calls. The rest go to the backlog, which the
 * keeper takes in slices between other calls.
 */
#include "postgres.h"

#include "lock/backend/background.h"
#include "lock/backend/caller.h"

#define MOST_ITEMS 250
#define GROWTH 4
#define USUAL_NAME_BYTES 32

List *
background_add(List *calls, const Arguments *arguments, const char *name, int64 token)
{
	Call *last = calls != NIL ? llast(calls) : NULL;
	int items = last != NULL ? Min(last->count * GROWTH, MOST_ITEMS) : 1;

	if (last != NULL && last->arguments.operation == arguments->operation &&
		last->arguments.terms.owner == arguments->terms.owner &&
		last->arguments.min_hold == arguments->min_hold && call_add_item(last, name, token))
		return calls;

	last =
		call_create(arguments, items, (items - 1) * (size_t) USUAL_NAME_BYTES + strlen(name) + 1);
	(void) call_add_item(last, name, token);
	return lappend(calls, last);
}

void
background_post(Mailbox *mailbox, const List *calls, bool wait)
{
	const ListCell *cell;
	int posted = 0;

	foreach(cell, calls)
	{
		Call *call = lfirst(cell);

		/* Only small ones are sure to be taken before the backlog. */
		posted += call->count;
		call_in_background(mailbox, call, posted <= SMALL_CALL_ITEMS ? STAGE_POSTED : STAGE_BACKLOG,
						   wait && call == llast(calls));
	}
}
