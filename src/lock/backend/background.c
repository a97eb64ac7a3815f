/*
 * background.c
 *		Packs any number of locks into background requests.
 *
 * The first few are posted like calls. The rest go to the backlog, which the
 * keeper takes in slices between other requests.
 */
#include "postgres.h"

#include "lock/backend/background.h"
#include "lock/backend/call.h"

#define MOST_ITEMS 250
#define GROWTH 4
#define USUAL_NAME_BYTES 32

List *
background_add(List *requests, const Arguments *arguments, const char *name, int64 token)
{
	Request *last = requests != NIL ? llast(requests) : NULL;
	int items = last != NULL ? Min(last->count * GROWTH, MOST_ITEMS) : 1;

	if (last != NULL && last->arguments.operation == arguments->operation &&
		last->arguments.min_hold == arguments->min_hold && request_add_item(last, name, token))
		return requests;

	last = request_create(arguments, items,
						  (items - 1) * (size_t) USUAL_NAME_BYTES + strlen(name) + 1);
	(void) request_add_item(last, name, token);
	return lappend(requests, last);
}

void
background_post(Mailbox *mailbox, const List *requests, bool wait)
{
	const ListCell *cell;
	int posted = 0;

	foreach(cell, requests)
	{
		Request *request = lfirst(cell);

		/* Only small ones are sure to be taken before the backlog. */
		posted += request->count;
		call_in_background(mailbox, request,
						   posted <= SMALL_REQUEST_ITEMS ? STAGE_POSTED : STAGE_BACKLOG,
						   wait && request == llast(requests));
	}
}
