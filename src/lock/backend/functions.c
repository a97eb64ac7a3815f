/*
 * functions.c
 *		The SQL functions that renew, release, check and watch grants.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "common/arguments.h"
#include "common/result_row.h"
#include "lock/backend/caller.h"
#include "lock/backend/deferred.h"
#include "lock/backend/ephemeral.h"
#include "lock/backend/failure.h"
#include "lock/backend/guard.h"
#include "lock/model/attempts.h"

/* Returns whether any item has succeeded. */
static bool
ask(Request *request)
{
	request->mailbox = call_mailbox();
	call_keeper(request);
	raise_problem(failure_of(request));
	return request->reply.outcome == OUTCOME_YES;
}

static void
put_results(FunctionCallInfo fcinfo, const Request *request)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	for (int i = 0; i < request->count; i++)
	{
		const RequestItem *item = &request->items[i];
		Datum values[] = {CStringGetTextDatum(item->name), BoolGetDatum(item->succeeded)};
		bool nulls[lengthof(values)] = {false};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

static bool
renew(Request *request, FunctionCallInfo fcinfo)
{
	if (!PG_ARGISNULL(2))
		request->arguments.terms.ttl = lf_duration_arg(fcinfo, 2, "ttl", LF_MIN_TTL_MS);
	return request->count > 0 && ask(request);
}

PG_FUNCTION_INFO_V1(lockfence_renew);
Datum
lockfence_renew(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_RENEW);
	request_read_name_and_token(&request, fcinfo);
	PG_RETURN_BOOL(renew(&request, fcinfo));
}

PG_FUNCTION_INFO_V1(lockfence_renew_all);
Datum
lockfence_renew_all(PG_FUNCTION_ARGS)
{
	Request request;

	InitMaterializedSRF(fcinfo, 0);
	request_begin(&request, OP_RENEW);
	request_read_names_and_tokens(&request, fcinfo);
	(void) renew(&request, fcinfo);
	put_results(fcinfo, &request);
	PG_RETURN_VOID();
}

static bool
release(Request *request)
{
	if (transaction_has_work())
		request->arguments.operation = OP_MAY_RELEASE;
	if (request->count == 0 || !ask(request))
		return false;
	if (request->arguments.operation == OP_MAY_RELEASE)
		defer_releases(request);
	ephemeral_after_release(request);
	return true;
}

PG_FUNCTION_INFO_V1(lockfence_release);
Datum
lockfence_release(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_RELEASE);
	request_read_name_and_token(&request, fcinfo);
	if (!PG_ARGISNULL(2))
		request.arguments.min_hold = lf_duration_arg(fcinfo, 2, "min_hold", 0);
	PG_RETURN_BOOL(release(&request));
}

PG_FUNCTION_INFO_V1(lockfence_fail);
Datum
lockfence_fail(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_RELEASE);
	request_read_run_and_token(&request, fcinfo);
	request.arguments.is_failure = true;
	if (!PG_ARGISNULL(3))
	{
		const text *detail = PG_GETARG_TEXT_PP(3);

		request.detail = pnstrdup(VARDATA_ANY(detail),
								  pg_mbcliplen(VARDATA_ANY(detail), (int) VARSIZE_ANY_EXHDR(detail),
											   LF_MAX_DETAIL_BYTES));
	}
	if (!PG_ARGISNULL(4))
		request.arguments.min_hold = lf_duration_arg(fcinfo, 4, "delay", 0);
	PG_RETURN_BOOL(release(&request));
}

PG_FUNCTION_INFO_V1(lockfence_release_all);
Datum
lockfence_release_all(PG_FUNCTION_ARGS)
{
	Request request;

	InitMaterializedSRF(fcinfo, 0);
	request_begin(&request, OP_RELEASE);
	request_read_names_and_tokens(&request, fcinfo);
	(void) release(&request);
	put_results(fcinfo, &request);
	PG_RETURN_VOID();
}

static void
read_name_and_any_token(Request *request, FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(1))
		request_read_name(request, fcinfo);
	else
		request_read_name_and_token(request, fcinfo);
}

PG_FUNCTION_INFO_V1(lockfence_force_release);
Datum
lockfence_force_release(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_FORCE_RELEASE);
	read_name_and_any_token(&request, fcinfo);
	PG_RETURN_BOOL(ask(&request));
}

PG_FUNCTION_INFO_V1(lockfence_is_held);
Datum
lockfence_is_held(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_IS_HELD);
	request_read_name_and_token(&request, fcinfo);
	PG_RETURN_BOOL(ask(&request));
}

PG_FUNCTION_INFO_V1(lockfence_watch);
Datum
lockfence_watch(PG_FUNCTION_ARGS)
{
	Datum values[2];
	bool nulls[2];
	Request request;

	request_begin(&request, OP_WATCH);
	read_name_and_any_token(&request, fcinfo);
	request.arguments.wait = lf_duration_arg(fcinfo, 2, "wait", 0);

	nulls[0] = nulls[1] = !ask(&request);
	values[0] = Int64GetDatum(request.reply.token);
	values[1] = CStringGetTextDatum(request.reply.holder);
	PG_RETURN_DATUM(lf_result_row(fcinfo, lengthof(values), values, nulls));
}

PG_FUNCTION_INFO_V1(lockfence_advance_tokens);
Datum
lockfence_advance_tokens(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_ADVANCE_TOKENS);
	request.arguments.above = DatumGetInt64(lf_required_arg(fcinfo, 0, "above"));
	if (request.arguments.above < 0 || request.arguments.above > LF_MAX_ADVANCE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("above must be between 0 and %lld", (long long) LF_MAX_ADVANCE));
	(void) ask(&request);
	PG_RETURN_INT64(request.reply.counter);
}

PG_FUNCTION_INFO_V1(lockfence_ping);
Datum
lockfence_ping(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_PING);
	(void) ask(&request);
	PG_RETURN_VOID();
}
