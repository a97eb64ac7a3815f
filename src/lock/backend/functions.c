/*
 * functions.c
 *		The SQL functions that renew, release, check and watch grants.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/arguments.h"
#include "common/result_row.h"
#include "lock/backend/call_arguments.h"
#include "lock/backend/deferred.h"
#include "lock/backend/ephemeral.h"
#include "lock/backend/failure.h"
#include "lock/backend/guard.h"

/* Returns whether any item has succeeded. */
static bool
ask(Call *call)
{
	call->mailbox = call_mailbox();
	call_keeper(call);
	raise_on_failure(call);
	return call->reply.outcome == OUTCOME_YES;
}

static void
put_results(FunctionCallInfo fcinfo, const Call *call)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	for (int i = 0; i < call->count; i++)
	{
		const CallItem *item = &call->items[i];
		Datum values[] = {CStringGetTextDatum(item->name), BoolGetDatum(item->succeeded)};
		bool nulls[lengthof(values)] = {false};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

static bool
renew(Call *call, FunctionCallInfo fcinfo)
{
	if (!PG_ARGISNULL(2))
		call->arguments.terms.ttl = lf_duration_arg(fcinfo, 2, "ttl", LF_MIN_TTL_MS);
	return call->count > 0 && ask(call);
}

PG_FUNCTION_INFO_V1(lockfence_renew);
Datum
lockfence_renew(PG_FUNCTION_ARGS)
{
	Call call;

	call_begin(&call, OP_RENEW);
	call_read_name_and_token(&call, fcinfo);
	PG_RETURN_BOOL(renew(&call, fcinfo));
}

PG_FUNCTION_INFO_V1(lockfence_renew_all);
Datum
lockfence_renew_all(PG_FUNCTION_ARGS)
{
	Call call;

	InitMaterializedSRF(fcinfo, 0);
	call_begin(&call, OP_RENEW);
	call_read_names_and_tokens(&call, fcinfo);
	(void) renew(&call, fcinfo);
	put_results(fcinfo, &call);
	PG_RETURN_VOID();
}

static bool
release(Call *call)
{
	if (transaction_has_work())
		call->arguments.operation = OP_MAY_RELEASE;
	if (call->count == 0 || !ask(call))
		return false;
	if (call->arguments.operation == OP_MAY_RELEASE)
		defer_releases(call);
	ephemeral_after_release(call);
	return true;
}

PG_FUNCTION_INFO_V1(lockfence_release);
Datum
lockfence_release(PG_FUNCTION_ARGS)
{
	Call call;

	call_begin(&call, OP_RELEASE);
	call_read_name_and_token(&call, fcinfo);
	if (!PG_ARGISNULL(2))
		call.arguments.min_hold = lf_duration_arg(fcinfo, 2, "min_hold", 0);
	PG_RETURN_BOOL(release(&call));
}

PG_FUNCTION_INFO_V1(lockfence_release_all);
Datum
lockfence_release_all(PG_FUNCTION_ARGS)
{
	Call call;

	InitMaterializedSRF(fcinfo, 0);
	call_begin(&call, OP_RELEASE);
	call_read_names_and_tokens(&call, fcinfo);
	(void) release(&call);
	put_results(fcinfo, &call);
	PG_RETURN_VOID();
}

static void
read_name_and_any_token(Call *call, FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(1))
		call_read_name(call, fcinfo);
	else
		call_read_name_and_token(call, fcinfo);
}

PG_FUNCTION_INFO_V1(lockfence_force_release);
Datum
lockfence_force_release(PG_FUNCTION_ARGS)
{
	Call call;

	call_begin(&call, OP_FORCE_RELEASE);
	read_name_and_any_token(&call, fcinfo);
	PG_RETURN_BOOL(ask(&call));
}

PG_FUNCTION_INFO_V1(lockfence_is_held);
Datum
lockfence_is_held(PG_FUNCTION_ARGS)
{
	Call call;

	call_begin(&call, OP_IS_HELD);
	call_read_name_and_token(&call, fcinfo);
	PG_RETURN_BOOL(ask(&call));
}

PG_FUNCTION_INFO_V1(lockfence_watch);
Datum
lockfence_watch(PG_FUNCTION_ARGS)
{
	Datum values[2];
	bool nulls[2];
	Call call;

	call_begin(&call, OP_WATCH);
	read_name_and_any_token(&call, fcinfo);
	call.arguments.wait = lf_duration_arg(fcinfo, 2, "wait", 0);

	nulls[0] = nulls[1] = !ask(&call);
	values[0] = Int64GetDatum(call.reply.token);
	values[1] = CStringGetTextDatum(call.reply.text);
	PG_RETURN_DATUM(lf_result_row(fcinfo, lengthof(values), values, nulls));
}

PG_FUNCTION_INFO_V1(lockfence_advance_tokens);
Datum
lockfence_advance_tokens(PG_FUNCTION_ARGS)
{
	Call call;

	call_begin(&call, OP_ADVANCE_TOKENS);
	call.arguments.above = DatumGetInt64(lf_required_arg(fcinfo, 0, "above"));
	if (call.arguments.above < 0 || call.arguments.above > LF_MAX_ADVANCE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("above must be between 0 and %lld", (long long) LF_MAX_ADVANCE));
	(void) ask(&call);
	PG_RETURN_INT64(call.reply.number);
}

PG_FUNCTION_INFO_V1(lockfence_ping);
Datum
lockfence_ping(PG_FUNCTION_ARGS)
{
	Call call;

	call_begin(&call, OP_PING);
	(void) ask(&call);
	PG_RETURN_VOID();
}
