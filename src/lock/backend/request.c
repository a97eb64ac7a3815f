/*
 * request.c
 *		Turns the arguments of a SQL function into a request.
 *
 * All input is checked in the backend, because an error in the keeper would
 * fail every call in its batch.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "common/name_map.h"
#include "lock/backend/request.h"

int64
session_id(void)
{
	static int64 id;

	while (id == 0)
	{
		if (!pg_strong_random(&id, sizeof(id)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("could not generate a random session id"));
	}
	return id;
}

void
request_begin(Request *request, Operation operation)
{
	*request = (Request){.arguments = {.operation = operation,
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
request_read_name(Request *request, FunctionCallInfo fcinfo)
{
	request->count = 1;
	request->items = palloc0(sizeof(RequestItem));
	request->items[0].name = checked_name(lf_required_arg(fcinfo, 0, "lock name"));
}

void
request_read_name_and_token(Request *request, FunctionCallInfo fcinfo)
{
	request_read_name(request, fcinfo);
	request->items[0].token = DatumGetInt64(lf_required_arg(fcinfo, 1, "token"));
	request->arguments.has_token = true;
}

void
request_read_run_and_token(Request *request, FunctionCallInfo fcinfo)
{
	request_read_name(request, fcinfo);
	lf_text_arg(fcinfo, 1, "run", request->arguments.run, sizeof(request->arguments.run));
	request->items[0].token = DatumGetInt64(lf_required_arg(fcinfo, 2, "token"));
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
read_all_names(Request *request, FunctionCallInfo fcinfo)
{
	Datum *names;

	deconstruct_array(list_arg(fcinfo, 0, "names", &request->count), TEXTOID, -1, false,
					  TYPALIGN_INT, &names, NULL, &request->count);
	request->items = palloc0(request->count * sizeof(RequestItem));
	for (int i = 0; i < request->count; i++)
		request->items[i].name = checked_name(names[i]);
}

/* A name may come again with another token, since a shared lock has several. */
void
request_drop_repeats(Request *request)
{
	NameMap *latest = name_map_create(CurrentMemoryContext, request->count);
	RequestItem **earlier = palloc(request->count * sizeof(RequestItem *));
	int kept = 0;

	for (int i = 0; i < request->count; i++)
	{
		RequestItem item = request->items[i];
		uint32 hash = name_hash(item.name);
		const RequestItem *same = earlier[kept] = name_map_get_hashed(latest, item.name, hash);

		while (same != NULL && same->token != item.token)
			same = earlier[same - request->items];
		if (same != NULL)
			continue;
		request->items[kept] = item;
		name_map_put_hashed(latest, item.name, hash, &request->items[kept++]);
	}
	request->count = kept;
}

void
request_read_names(Request *request, FunctionCallInfo fcinfo)
{
	read_all_names(request, fcinfo);
	request_drop_repeats(request);
}

void
request_read_names_and_tokens(Request *request, FunctionCallInfo fcinfo)
{
	ArrayType *array;
	const int64 *tokens;
	int token_count;

	read_all_names(request, fcinfo);
	array = list_arg(fcinfo, 1, "tokens", &token_count);
	tokens = (const int64 *) ARR_DATA_PTR(array);
	if (token_count != 1 && token_count != request->count)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("names and tokens must be of the same length"),
				errdetail("There are %d names and %d tokens.", request->count, token_count),
				errhint("Give a token for each name, or a single one for all."));
	for (int i = 0; i < request->count; i++)
		request->items[i].token = tokens[token_count == 1 ? 0 : i];
	request_drop_repeats(request);
}
