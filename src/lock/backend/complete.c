/*
 * complete.c
 *		The SQL functions that record a run, and forget one.
 *
 * Unlike lock calls, they work in the caller's transaction. The guard does the
 * rest: the record is visible before the lock's next grant, or never commits.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/errors.h"
#include "common/settings.h"
#include "lock/backend/caller.h"
#include "lock/backend/deferred.h"
#include "lock/backend/failure.h"
#include "lock/backend/guard.h"
#include "lock/ipc/clock.h"
#include "lock/model/policies.h"

#define MAX_KEEP_YEARS 100

typedef struct RunKey
{
	char name[LF_MAX_NAME_BYTES + 1];
	char run[LF_MAX_RUN_BYTES + 1];
} RunKey;

static void
read_key(RunKey *key, FunctionCallInfo fcinfo)
{
	lf_text_arg(fcinfo, 0, "lock name", key->name, sizeof(key->name));
	lf_text_arg(fcinfo, 1, "run", key->run, sizeof(key->run));
}

static TimestampTz
keep_until_arg(FunctionCallInfo fcinfo, int position, TimestampTz now)
{
	Datum keep = lf_required_arg(fcinfo, position, "keep");
	const Interval *span = DatumGetIntervalP(keep);
	double most_days = MAX_KEEP_YEARS * DAYS_PER_YEAR;
	double month_days = span->month * DAYS_PER_YEAR / MONTHS_PER_YEAR;
	double time_days = (double) span->time / USECS_PER_DAY;
	TimestampTz until = now;

	/* Each field alone too, so that the sum cannot overflow. */
	if (fabs(month_days) <= most_days && fabs((double) span->day) <= most_days &&
		fabs(time_days) <= most_days && month_days + span->day + time_days <= most_days)
		until = DatumGetTimestampTz(
			DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(now), keep));
	if (until < now + USECS_PER_SEC)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("keep must be between 1 second and %d years", MAX_KEEP_YEARS));
	return until;
}

static void
raise_already_complete(const RunKey *key, const RunRecord *record)
{
	ereport(ERROR, errcode(ERRCODE_LF_RUN_COMPLETE),
			errmsg("run \"%s\" of lock \"%s\" is already complete", key->run, key->name),
			record != NULL ? errdetail("\"%s\" completed it at %s.", record->holder,
									   timestamptz_to_str(record->completed_at))
						   : errdetail("Another transaction has just completed it."),
			errhint("Roll back, and do not repeat the work."));
}

/* Anyone can read a token, but who may not take a lock must not make its runs be skipped. */
static void
check_may_complete(const char *name, const Terms *terms)
{
	if (terms->shared)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a shared grant of lock \"%s\" cannot complete a run", name),
				errhint("Take the lock with lockfence.acquire_once."));
	policies_refresh();
	if (!has_privs_of_role(GetUserId(), terms->owner) &&
		!policy_admits_role(policy_for(name), GetUserId()))
		raise_problem(role_not_admitted(name, GetUserId()));
}

/* Two transactions may be guarded by one token. The index makes the second wait for the first. */
static void
insert_record(const RunKey *key, const RunRecord *record)
{
	MemoryContext caller_context = CurrentMemoryContext;

	PG_TRY();
	{
		runs_insert(record);
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_UNIQUE_VIOLATION)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller_context);
		FlushErrorState();
		raise_already_complete(key, NULL);
	}
	PG_END_TRY();
}

PG_FUNCTION_INFO_V1(lockfence_complete);
Datum
lockfence_complete(PG_FUNCTION_ARGS)
{
	Mailbox *mailbox = call_mailbox();
	TimestampTz now = lf_clock_now();
	RunKey key;
	RunRecord record = {
		.name = key.name, .run = key.run, .owner = GetUserId(), .completed_at = now};
	RunRecord earlier;
	bool has_earlier;
	const Lease *lease;

	read_key(&key, fcinfo);
	record.token = DatumGetInt64(lf_required_arg(fcinfo, 2, "token"));
	record.keep_until = keep_until_arg(fcinfo, 3, now);
	PreventCommandIfReadOnly("complete()");

	/* Before the guard: who repeats a commit whose reply was lost may have lost the lock too. */
	has_earlier = runs_find(key.name, key.run, &earlier);
	if (has_earlier && earlier.keep_until > now)
		raise_already_complete(&key, &earlier);

	lease = guard_transaction(key.name, record.token);
	check_may_complete(key.name, &lease->terms);
	lf_set_local_token(record.token);

	if (has_earlier)
		(void) runs_delete(&earlier);
	record.holder = lease->terms.holder;
	insert_record(&key, &record);
	defer_waking_waiters(mailbox, key.name);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lockfence_forget);
Datum
lockfence_forget(PG_FUNCTION_ARGS)
{
	RunRecord record;
	RunKey key;

	read_key(&key, fcinfo);
	(void) call_mailbox();
	PreventCommandIfReadOnly("forget()");

	if (!runs_find(key.name, key.run, &record) || record.keep_until <= lf_clock_now())
		PG_RETURN_BOOL(false);
	if (!has_privs_of_role(GetUserId(), record.owner))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for run \"%s\" of lock \"%s\"", key.run, key.name),
			errdetail("Only a role with the rights of the one that completed it may forget it."));
	PG_RETURN_BOOL(runs_delete(&record));
}
