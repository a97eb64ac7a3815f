/*
 * call_arguments.c
 *		Turns the arguments of a SQL function into a call.
 *
 * All input is checked in the backend, because an error in the keeper would
 * fail every request in its batch.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "common/name_map.h"
#include "lock/backend/call_arguments.h"
#include "lock/backend/ephemeral.h"

void
call_begin(Call *call, Operation operation)
{
	*call = (Call){.arguments = {.operation = operation,
								 .terms = {.owner = GetUserId(), .session = session_id()}}};
}

static char *
checked_name(Datum value)
{
	const text *name = DatumGetTextPP(value);

	lf_check_length(VARSIZE_ANY_EXHDR(name), "lock name", LF_MAX_NAME_BYTES);
	return text_to_cstring(name);
}

void
call_read_name(Call *call, FunctionCallInfo fcinfo)
{
	call->count = 1;
	call->items = palloc0(sizeof(CallItem));
	call->items[0].name = checked_name(lf_required_arg(fcinfo, 0, "lock name"));
}

void
call_read_name_and_token(Call *call, FunctionCallInfo fcinfo)
{
	call_read_name(call, fcinfo);
	call->items[0].token = DatumGetInt64(lf_required_arg(fcinfo, 1, "token"));
	call->arguments.has_token = true;
}

static ArrayType *
list_arg(FunctionCallInfo fcinfo, int position, const char *label, int *length)
{
	ArrayType *array = DatumGetArrayTypeP(lf_required_arg(fcinfo, position, label));

	*length = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	if (ARR_NDIM(array) > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be an array of one dimension", label));
	if (*length > LF_MAX_ITEMS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must not have more than %d elements", label, LF_MAX_ITEMS),
				errdetail("It has %d.", *length));
	if (array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not contain a null", label));
	return array;
}

static void
read_all_names(Call *call, FunctionCallInfo fcinfo)
{
	Datum *names;

	deconstruct_array(list_arg(fcinfo, 0, "names", &call->count), TEXTOID, -1, false, TYPALIGN_INT,
					  &names, NULL, &call->count);
	call->items = palloc0(call->count * sizeof(CallItem));
	for (int i = 0; i < call->count; i++)
		call->items[i].name = checked_name(names[i]);
}

/* A name may come again with another token, since a shared lock has several. */
static void
drop_repeats(Call *call)
{
	NameMap *latest = name_map_create(CurrentMemoryContext, call->count);
	CallItem **earlier = palloc(call->count * sizeof(CallItem *));
	int kept = 0;

	for (int i = 0; i < call->count; i++)
	{
		CallItem item = call->items[i];
		const CallItem *same = earlier[kept] = name_map_get(latest, item.name);

		while (same != NULL && same->token != item.token)
			same = earlier[same - call->items];
		if (same != NULL)
			continue;
		call->items[kept] = item;
		name_map_put(latest, item.name, &call->items[kept++]);
	}
	call->count = kept;
}

void
call_read_names(Call *call, FunctionCallInfo fcinfo)
{
	read_all_names(call, fcinfo);
	drop_repeats(call);
}

void
call_read_names_and_tokens(Call *call, FunctionCallInfo fcinfo)
{
	ArrayType *array;
	const int64 *tokens;
	int token_count;

	read_all_names(call, fcinfo);
	array = list_arg(fcinfo, 1, "tokens", &token_count);
	tokens = (const int64 *) ARR_DATA_PTR(array);
	if (token_count != 1 && token_count != call->count)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("names and tokens must be of the same length"),
				errdetail("There are %d names and %d tokens.", call->count, token_count),
				errhint("Give a token for each name, or a single one for all."));
	for (int i = 0; i < call->count; i++)
		call->items[i].token = tokens[token_count == 1 ? 0 : i];
	drop_repeats(call);
}
