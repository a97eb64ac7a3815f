/*
 * call.c
 *		A call: what a backend asks of the keeper, and what it hears back.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/call.h"

static size_t
end_of_items(int count)
{
	return offsetof(Call, items) + count * sizeof(CallItem);
}

Call *
call_create(const Arguments *arguments, int items, size_t name_bytes)
{
	size_t size = end_of_items(items) + name_bytes;
	dsa_pointer address = dsa_allocate(lf_shared_area(), size);
	Call *call = dsa_get_address(lf_shared_area(), address);

	Assert(items <= LF_MAX_ITEMS);
	memset(call, 0, offsetof(Call, arguments));
	call->self = address;
	call->size = call->names_start = (int32) size;
	call->arguments = *arguments;
	call->count = 0;
	return call;
}

void
call_free(Call *call)
{
	dsa_free(lf_shared_area(), call->self);
}

bool
call_add_item(Call *call, const char *name, int64 token)
{
	size_t name_size = strlen(name) + 1;
	CallItem *item = &call->items[call->count];
	char *copy;

	if (end_of_items(call->count + 1) + name_size > (size_t) call->names_start)
		return false;
	call->count++;
	call->names_start -= (int32) name_size;
	copy = memcpy((char *) call + call->names_start, name, name_size);
	*item = (CallItem){.name_offset = (int32) (copy - (char *) item), .token = token};
	return true;
}

void
call_add_detail(Call *call, const char *detail)
{
	size_t size = strlen(detail) + 1;

	call->detail_start = call->names_start -= (int32) size;
	Assert(end_of_items(call->count) <= (size_t) call->names_start);
	memcpy((char *) call + call->detail_start, detail, size);
}

void
call_forget_decision(Call *call)
{
	call->reply = (Reply){0};
	call->confirmation.proof = PROOF_NONE;
	call->confirmation.unreported = 0;
	foreach_item(item, call)
		item->succeeded = false;
}

void
call_note_keeper_error(Call *call, const char *message)
{
	int length = pg_mbcliplen(message, (int) strlen(message), KEEPER_ERROR_SIZE - 1);

	strlcpy(call->keeper_error, message, length + 1);
}

TimestampTz
call_last_moment(const Call *call)
{
	return lf_time_after(call->wait_until, call->timeout);
}
