/*
 * request_json.c
 *		Stands in for the reading of JSON. The argument is the visit itself.
 */
#include "postgres.h"

#include "lock/backend/request_json.h"
#include "test/simulator/clients/clients.h"

static void
read_wish(Arguments *arguments, const SqlCall *call)
{
	arguments->terms.ttl = call->ttl;
	arguments->terms.grace = call->grace;
	arguments->terms.durable = call->durable;
	arguments->terms.shared = call->form == FORM_SHARED;
	arguments->terms.max_holders = call->form == FORM_SHARED ? call->limit : 0;
	arguments->wanted = call->form == FORM_ANY ? call->limit : ALL_ITEMS;
	arguments->keeps_place = !call->is_last_try;
	if (call->form == FORM_ONCE)
		sprintf(arguments->run, "r%d", call->run);
}

Requests
requests_from_json(Datum json, Operation operation)
{
	const Visit *visit = (const Visit *) DatumGetPointer(json);
	Requests all = {.requests = palloc(MAX_REQUESTS * sizeof(Request)),
					.ids = (const char **) palloc(MAX_REQUESTS * sizeof(char *))};

	foreach_request(call, visit->first)
	{
		Request *request = &all.requests[all.count];
		Terms *terms = &request->arguments.terms;

		request_begin(request, operation);
		sprintf(terms->holder, "a%d", call->attempt->number);
		sprintf(terms->request_id, "i%d", id_of(call->attempt));
		all.ids[all.count++] = terms->request_id;
		request->items = palloc0(call->count * sizeof(RequestItem));
		for (; request->count < call->count; request->count++)
			request->items[request->count].name = lock_name(call->names[request->count]);
		if (operation == OP_ACQUIRE)
			read_wish(&request->arguments, call);
	}
	return all;
}
