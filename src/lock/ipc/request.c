/*
 * request.c
 *		What a backend asks of the keeper, and what it hears back.
 */
#include "postgres.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/request.h"

static size_t
end_of_items(int count)
{
	return offsetof(Request, items) + count * sizeof(RequestItem);
}

Request *
request_create(const Arguments *arguments, int items, size_t name_bytes)
{
	size_t size = end_of_items(items) + name_bytes;
	dsa_pointer address = dsa_allocate(lf_shared_area(), size);
	Request *request = dsa_get_address(lf_shared_area(), address);

	Assert(items <= LF_MAX_ITEMS);
	memset(request, 0, offsetof(Request, arguments));
	request->self = address;
	request->size = request->names_start = (int32) size;
	request->arguments = *arguments;
	request->count = 0;
	return request;
}

void
request_free(Request *request)
{
	dsa_free(lf_shared_area(), request->self);
}

bool
request_add_item(Request *request, const char *name, int64 token)
{
	size_t name_size = strlen(name) + 1;
	RequestItem *item = &request->items[request->count];
	char *copy;

	if (end_of_items(request->count + 1) + name_size > (size_t) request->names_start)
		return false;
	request->count++;
	request->names_start -= (int32) name_size;
	copy = memcpy((char *) request + request->names_start, name, name_size);
	*item = (RequestItem){.name_offset = (int32) (copy - (char *) item), .token = token};
	return true;
}

void
request_forget_decision(Request *request)
{
	request->reply = (Reply){0};
	request->proof = PROOF_NONE;
	request->position = InvalidXLogRecPtr;
	request->withdrawable = false;
	foreach_item(item, request)
		item->succeeded = false;
}

bool
request_reports(const Request *request, int64 token)
{
	/* The usual question is about the newest of tokens, which this settles. */
	if (token >= request->reply.token)
		return token == request->reply.token;
	foreach_item(item, request)
	{
		if (item->succeeded && item->token == token)
			return true;
	}
	return false;
}

int
request_successes(const Request *request)
{
	int count = 0;

	foreach_item(item, request)
		count += item->succeeded;
	return count;
}

TimestampTz
request_deadline(const Request *request)
{
	if (request->stage >= STAGE_DECIDED || request->arguments.operation == OP_UNDO)
		return request->confirm_by;
	return lf_time_after(request->seen ? request->wait_until : request->posted_at,
						 request->timeout);
}
