/*
 * acquire.c
 *		The SQL functions and procedures that take locks.
 *
 * They differ in how they read their arguments, and in what they make of a
 * refusal. The request is the same.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "nodes/parsenodes.h"
#include "utils/builtins.h"
#include "utils/inval.h"

#include "common/arguments.h"
#include "common/result_row.h"
#include "common/settings.h"
#include "lock/backend/caller.h"
#include "lock/backend/deferred.h"
#include "lock/backend/ephemeral.h"
#include "lock/backend/failure.h"
#include "lock/backend/guard.h"

typedef enum Manner
{
	MANNER_RAISE, /* acquire */
	MANNER_TRY,	  /* try_acquire */
	MANNER_CALL	  /* wait_for */
} Manner;

/* The ttl is followed by wait, request_id and ephemeral in every one of these. */
static void
read_terms(Request *request, FunctionCallInfo fcinfo, Manner manner, int holder_at, int ttl_at)
{
	Arguments *arguments = &request->arguments;
	Terms *terms = &arguments->terms;

	lf_text_arg(fcinfo, holder_at, "holder", terms->holder, sizeof(terms->holder));
	terms->ttl = lf_duration_arg(fcinfo, ttl_at, "ttl", LF_MIN_TTL_MS);
	if (!PG_ARGISNULL(ttl_at + 2))
		lf_text_arg(fcinfo, ttl_at + 2, "request_id", terms->request_id, sizeof(terms->request_id));
	arguments->ephemeral = DatumGetBool(lf_required_arg(fcinfo, ttl_at + 3, "ephemeral"));
	arguments->wait = manner == MANNER_CALL && PG_ARGISNULL(ttl_at + 1)
						  ? WAIT_FOREVER
						  : lf_duration_arg(fcinfo, ttl_at + 1, "wait", 0);
	terms->durable = true;
	terms->grace = lf_session_grace();
}

static int32
count_arg(FunctionCallInfo fcinfo, int position, const char *label, int32 max)
{
	int32 count = DatumGetInt32(lf_required_arg(fcinfo, position, label));

	if (count < 1 || count > max)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be between 1 and %d", label, max));
	return count;
}

/* Returns a lock that this transaction's own deferred release keeps from it, or NULL. */
static const char *
acquire(Request *request)
{
	const char *own;

	request->mailbox = call_mailbox();
	lf_require_valid_min_standbys();

	/* The call must neither wait for a grant that we have released, nor be given it again. */
	own = deferred_release_in_way(request);
	if (own != NULL)
		request->arguments.wait = 0;
	if (deferred_release_is_repeated(request))
		request->arguments.terms.request_id[0] = '\0';

	ephemeral_before_acquire(request);
	call_keeper(request);
	raise_problem(failure_of(request));
	ephemeral_after_acquire(request);

	/* The last holder may have changed functions, rights or tables that we have cached. */
	AcceptInvalidationMessages();
	return own;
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

static Datum
acquire_token(Request *request, FunctionCallInfo fcinfo, Manner manner)
{
	const char *own;
	Datum token;
	bool isnull = false;

	if (manner == MANNER_CALL && transaction_is_ours(fcinfo))
	{
		SPI_connect_ext(SPI_OPT_NONATOMIC);
		SPI_commit();
		SPI_finish();
	}
	own = acquire(request);
	token = Int64GetDatum(request->reply.token);

	if (request->reply.outcome == OUTCOME_YES)
		return manner == MANNER_CALL ? lf_result_row(fcinfo, 1, &token, &isnull) : token;
	if (manner != MANNER_TRY && own != NULL)
		raise_problem(held_until_commit(own));
	if (manner != MANNER_TRY)
		raise_problem(lock_held(request));
	PG_RETURN_NULL();
}

static Datum
acquire_one(FunctionCallInfo fcinfo, Manner manner)
{
	Request request;

	request_begin(&request, OP_ACQUIRE);
	request_read_name(&request, fcinfo);
	read_terms(&request, fcinfo, manner, 1, 2);
	if (manner != MANNER_CALL)
		request.arguments.terms.durable = DatumGetBool(lf_required_arg(fcinfo, 6, "durable"));
	return acquire_token(&request, fcinfo, manner);
}

static Datum
acquire_all(FunctionCallInfo fcinfo, Manner manner)
{
	Request request;

	request_begin(&request, OP_ACQUIRE);
	request_read_names(&request, fcinfo);
	if (request.count == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("names must not be empty"));
	read_terms(&request, fcinfo, manner, 1, 2);
	return acquire_token(&request, fcinfo, manner);
}

static Datum
acquire_shared(FunctionCallInfo fcinfo, Manner manner)
{
	Request request;

	request_begin(&request, OP_ACQUIRE);
	request_read_name(&request, fcinfo);
	read_terms(&request, fcinfo, manner, 1, 2);
	request.arguments.terms.shared = true;
	if (!PG_ARGISNULL(6))
		request.arguments.terms.max_holders = count_arg(fcinfo, 6, "max_holders", LF_MAX_HOLDERS);
	return acquire_token(&request, fcinfo, manner);
}

#define SQL_FUNCTION(name, kind, manner)                                                           \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)                                                                   \
	{                                                                                              \
		return kind(fcinfo, manner);                                                               \
	}                                                                                              \
	extern int no_such_variable

SQL_FUNCTION(lockfence_acquire, acquire_one, MANNER_RAISE);
SQL_FUNCTION(lockfence_try_acquire, acquire_one, MANNER_TRY);
SQL_FUNCTION(lockfence_wait_for, acquire_one, MANNER_CALL);
SQL_FUNCTION(lockfence_acquire_all, acquire_all, MANNER_RAISE);
SQL_FUNCTION(lockfence_try_acquire_all, acquire_all, MANNER_TRY);
SQL_FUNCTION(lockfence_wait_for_all, acquire_all, MANNER_CALL);
SQL_FUNCTION(lockfence_acquire_shared, acquire_shared, MANNER_RAISE);
SQL_FUNCTION(lockfence_try_acquire_shared, acquire_shared, MANNER_TRY);
SQL_FUNCTION(lockfence_wait_for_shared, acquire_shared, MANNER_CALL);

PG_FUNCTION_INFO_V1(lockfence_acquire_any);
Datum
lockfence_acquire_any(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Request request;

	InitMaterializedSRF(fcinfo, 0);
	request_begin(&request, OP_ACQUIRE);
	request_read_names(&request, fcinfo);
	request.arguments.wanted = count_arg(fcinfo, 2, "count", LF_MAX_ITEMS);
	read_terms(&request, fcinfo, MANNER_TRY, 1, 3);
	if (request.count > 0)
		(void) acquire(&request);

	for (int i = 0; i < request.count; i++)
	{
		const RequestItem *item = &request.items[i];
		Datum values[] = {CStringGetTextDatum(item->name), Int64GetDatum(request.reply.token)};
		bool nulls[lengthof(values)] = {false};

		if (item->succeeded)
			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lockfence_acquire_once);
Datum
lockfence_acquire_once(PG_FUNCTION_ARGS)
{
	static const char *const states[] = {
		[OUTCOME_YES] = "granted", [OUTCOME_NO] = "held", [OUTCOME_DONE] = "done"};
	Datum values[2];
	bool nulls[2] = {false};
	Request request;

	request_begin(&request, OP_ACQUIRE);
	request_read_name(&request, fcinfo);
	lf_text_arg(fcinfo, 1, "run", request.arguments.run, sizeof(request.arguments.run));
	read_terms(&request, fcinfo, MANNER_TRY, 2, 3);
	(void) acquire(&request);

	values[0] = CStringGetTextDatum(states[request.reply.outcome]);
	values[1] = Int64GetDatum(request.reply.token);
	nulls[1] = request.reply.outcome != OUTCOME_YES;
	PG_RETURN_DATUM(lf_result_row(fcinfo, lengthof(values), values, nulls));
}
