/*
 * request_json.c
 *		Stands in for the reading of JSON. The argument is the visit itself.
 */
#include "postgres.h"

#include "lock/backend/request_json.h"
#include "test/simulator/clients/clients.h"

static void
read_names(Request *request, const SqlCall *call)
{
	char buffer[16];

	request->count = call->count + call->padding;
	request->items = palloc0(request->count * sizeof(RequestItem));
	for (int i = 0; i < call->count; i++)
		request->items[i].name = lock_name(call->names[i]);
	for (int i = 0; i < call->padding; i++)
		request->items[call->count + i].name = pstrdup(spell(buffer, 'n', padding_name(call, i)));
}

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
		(void) spell(arguments->run, 'r', call->run);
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
		(void) spell(terms->holder, 'a', call->attempt->number);
		(void) spell(terms->request_id, 'i', id_of(call->attempt));
		all.ids[all.count++] = terms->request_id;
		read_names(request, call);
		if (operation == OP_ACQUIRE)
			read_wish(&request->arguments, call);
	}
	return all;
}
