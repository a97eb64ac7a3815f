/*
 * functions.c
 *		The lock calls, as SQL sees them.
 *
 * All input is checked here, because an error in the keeper would fail every
 * request in its batch.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "utils/builtins.h"

#include "common/result_row.h"
#include "lock/backend/call.h"
#include "lock/backend/deferred.h"
#include "lock/backend/ephemeral.h"
#include "lock/backend/failure.h"
#include "lock/backend/guard.h"

#define MIN_TTL_MS 10
#define MAX_ADVANCE (INT64CONST(1) << 52)

static void
begin_request(Request *request, Operation operation, FunctionCallInfo fcinfo)
{
	*request = (Request){
		.operation = operation, .claim.owner = GetUserId(), .claim.session = session_id()};
	lf_text_arg(fcinfo, 0, "lock name", request->name, sizeof(request->name));
}

static void
read_token(Request *request, FunctionCallInfo fcinfo)
{
	request->token = DatumGetInt64(lf_required_arg(fcinfo, 1, "token"));
	request->has_token = true;
}

static bool
ask(Mailbox *mailbox, const Request *request, Reply *reply)
{
	call_keeper(mailbox, request, reply);
	raise_on_failure(request, reply);
	return reply->outcome == OUTCOME_YES;
}

/* The arguments that acquire, try_acquire and wait_for read alike. */
static void
read_claim(Request *request, FunctionCallInfo fcinfo)
{
	Claim *claim = &request->claim;

	begin_request(request, OP_ACQUIRE, fcinfo);
	lf_text_arg(fcinfo, 1, "holder", claim->holder, sizeof(claim->holder));
	claim->ttl = lf_duration_arg(fcinfo, 2, "ttl", MIN_TTL_MS);
	if (!PG_ARGISNULL(4))
		lf_text_arg(fcinfo, 4, "request_id", claim->request_id, sizeof(claim->request_id));
	request->ephemeral = DatumGetBool(lf_required_arg(fcinfo, 5, "ephemeral"));
}

static void
read_acquire(Request *request, FunctionCallInfo fcinfo)
{
	read_claim(request, fcinfo);
	request->wait = lf_duration_arg(fcinfo, 3, "wait", 0);
	request->claim.durable = DatumGetBool(lf_required_arg(fcinfo, 6, "durable"));
}

static bool
acquire(const Request *request, Reply *reply)
{
	Mailbox *mailbox = call_mailbox();

	/* A retry inherits the tie of the call that it repeats. */
	bool may_tie = request->ephemeral || request->claim.request_id[0] != '\0';
	bool listed_now = may_tie && ephemeral_remember(mailbox, request->name);
	bool granted = ask(mailbox, request, reply);

	if (listed_now && !reply->tied)
		ephemeral_forget(request->name);
	return granted;
}

PG_FUNCTION_INFO_V1(lockfence_acquire);
Datum
lockfence_acquire(PG_FUNCTION_ARGS)
{
	Request request;
	Reply reply;

	read_acquire(&request, fcinfo);
	if (!acquire(&request, &reply))
		raise_lock_held(&request, &reply);
	PG_RETURN_INT64(reply.token);
}

PG_FUNCTION_INFO_V1(lockfence_try_acquire);
Datum
lockfence_try_acquire(PG_FUNCTION_ARGS)
{
	Request request;
	Reply reply;

	read_acquire(&request, fcinfo);
	if (!acquire(&request, &reply))
		PG_RETURN_NULL();
	PG_RETURN_INT64(reply.token);
}

static bool
transaction_has_work(void)
{
	return TransactionIdIsValid(GetTopTransactionIdIfAny()) || lf_transaction_is_guarded();
}

/*
 * Only a commit gets rid of a snapshot, and we may commit nothing of the
 * caller's: no enclosing procedure's work, no earlier statement of a pipeline.
 */
static bool
transaction_is_ours(FunctionCallInfo fcinfo)
{
	return fcinfo->context != NULL && IsA(fcinfo->context, CallContext) &&
		   !castNode(CallContext, fcinfo->context)->atomic && !SPI_inside_nonatomic_context() &&
		   !IsSubTransaction() && (MyXactFlags & XACT_FLAGS_PIPELINING) == 0 &&
		   !transaction_has_work() && !has_deferred_release();
}

PG_FUNCTION_INFO_V1(lockfence_wait_for);
Datum
lockfence_wait_for(PG_FUNCTION_ARGS)
{
	Request request;
	Reply reply;
	Datum token;
	bool isnull = false;

	read_claim(&request, fcinfo);
	request.wait = PG_ARGISNULL(3) ? WAIT_FOREVER : lf_duration_arg(fcinfo, 3, "wait", 0);
	request.claim.durable = true;

	if (transaction_is_ours(fcinfo))
	{
		SPI_connect_ext(SPI_OPT_NONATOMIC);
		SPI_commit();
		SPI_finish();
	}
	if (!acquire(&request, &reply))
		raise_lock_held(&request, &reply);

	token = Int64GetDatum(reply.token);
	PG_RETURN_DATUM(lf_result_row(fcinfo, 1, &token, &isnull));
}

PG_FUNCTION_INFO_V1(lockfence_renew);
Datum
lockfence_renew(PG_FUNCTION_ARGS)
{
	Request request;
	Reply reply;

	begin_request(&request, OP_RENEW, fcinfo);
	read_token(&request, fcinfo);
	if (!PG_ARGISNULL(2))
		request.claim.ttl = lf_duration_arg(fcinfo, 2, "ttl", MIN_TTL_MS);
	PG_RETURN_BOOL(ask(call_mailbox(), &request, &reply));
}

PG_FUNCTION_INFO_V1(lockfence_release);
Datum
lockfence_release(PG_FUNCTION_ARGS)
{
	bool defer = transaction_has_work();
	Mailbox *mailbox;
	Request request;
	Reply reply;

	begin_request(&request, defer ? OP_MAY_RELEASE : OP_RELEASE, fcinfo);
	read_token(&request, fcinfo);
	if (!PG_ARGISNULL(2))
		request.min_hold = lf_duration_arg(fcinfo, 2, "min_hold", 0);

	mailbox = call_mailbox();
	if (!ask(mailbox, &request, &reply))
		PG_RETURN_BOOL(false);
	if (defer)
		defer_release(mailbox, &request);
	ephemeral_forget(request.name);
	PG_RETURN_BOOL(true);
}

PG_FUNCTION_INFO_V1(lockfence_force_release);
Datum
lockfence_force_release(PG_FUNCTION_ARGS)
{
	Request request;
	Reply reply;

	begin_request(&request, OP_FORCE_RELEASE, fcinfo);
	if (!PG_ARGISNULL(1))
		read_token(&request, fcinfo);
	PG_RETURN_BOOL(ask(call_mailbox(), &request, &reply));
}

PG_FUNCTION_INFO_V1(lockfence_is_held);
Datum
lockfence_is_held(PG_FUNCTION_ARGS)
{
	Request request;
	Reply reply;

	begin_request(&request, OP_IS_HELD, fcinfo);
	read_token(&request, fcinfo);
	PG_RETURN_BOOL(ask(call_mailbox(), &request, &reply));
}

PG_FUNCTION_INFO_V1(lockfence_watch);
Datum
lockfence_watch(PG_FUNCTION_ARGS)
{
	Request request;
	Reply reply;
	Datum values[2];
	bool nulls[2];

	begin_request(&request, OP_WATCH, fcinfo);
	if (!PG_ARGISNULL(1))
		read_token(&request, fcinfo);
	request.wait = lf_duration_arg(fcinfo, 2, "wait", 0);

	nulls[0] = nulls[1] = !ask(call_mailbox(), &request, &reply);
	values[0] = Int64GetDatum(reply.token);
	values[1] = CStringGetTextDatum(reply.text);
	PG_RETURN_DATUM(lf_result_row(fcinfo, lengthof(values), values, nulls));
}

PG_FUNCTION_INFO_V1(lockfence_advance_tokens);
Datum
lockfence_advance_tokens(PG_FUNCTION_ARGS)
{
	Request request = {.operation = OP_ADVANCE_TOKENS,
					   .token = DatumGetInt64(lf_required_arg(fcinfo, 0, "above"))};
	Reply reply;

	if (request.token < 0 || request.token > MAX_ADVANCE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("above must be between 0 and %lld", (long long) MAX_ADVANCE));
	(void) ask(call_mailbox(), &request, &reply);
	PG_RETURN_INT64(reply.counter);
}

PG_FUNCTION_INFO_V1(lockfence_ping);
Datum
lockfence_ping(PG_FUNCTION_ARGS)
{
	Request request = {.operation = OP_PING};
	Reply reply;

	(void) ask(call_mailbox(), &request, &reply);
	PG_RETURN_VOID();
}
