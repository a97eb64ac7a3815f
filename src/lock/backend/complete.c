/*
 * complete.c
 *		The SQL functions that record a run, and forget one.
 *
 * Unlike lock calls, complete and forget work in the caller's transaction. The guard
 * does the rest: the record is visible before the lock's next grant, or never commits.
 * keeper/completion.c has the keeper's part.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/settings.h"
#include "lock/backend/caller.h"
#include "lock/backend/deferred.h"
#include "lock/backend/failure.h"
#include "lock/backend/guard.h"
#include "lock/ipc/clock.h"

/* Two transactions may be guarded by one token. The index makes the second wait for the first. */
static void
insert_record(const RunRecord *record)
{
	MemoryContext caller_context = CurrentMemoryContext;

	PG_TRY();
	{
		(void) runs_insert(record, true);
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_UNIQUE_VIOLATION)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller_context);
		FlushErrorState();
		raise_problem(already_complete(record->name, record->run,
									   "Another transaction has just completed it."));
	}
	PG_END_TRY();
}

static void
raise_if_complete(const RunRecord *earlier, TimestampTz now)
{
	if (earlier->keep_until > now)
		raise_problem(already_complete(earlier->name, earlier->run,
									   psprintf("\"%s\" completed it at %s.", earlier->holder,
												timestamptz_to_str(earlier->completed_at))));
}

/* The keeper must have noted the call. Its reply says whether the caller may complete the run. */
static void
record_in_transaction(const Request *note, TimestampTz now, TimestampTz keep_until)
{
	RunRecord record = {.name = note->items[0].name,
						.run = note->arguments.run,
						.token = note->items[0].token,
						.owner = GetUserId(),
						.completed_at = now,
						.keep_until = keep_until};
	RunRecord earlier;
	bool has_earlier;

	PreventCommandIfReadOnly("complete()");

	/* Before the guard: who repeats a commit whose reply was lost may have lost the lock too. */
	has_earlier = runs_find(record.name, record.run, &earlier);
	if (has_earlier)
		raise_if_complete(&earlier, now);

	record.holder = guard_transaction(record.name, record.token)->terms.holder;
	raise_problem(failure_of(note));
	if (note->reply.outcome != OUTCOME_YES)
		raise_problem(stale_token(record.name, record.token));
	lf_set_local_token(record.token);

	if (has_earlier)
		(void) runs_delete(&earlier, true);
	insert_record(&record);
}

PG_FUNCTION_INFO_V1(lockfence_complete);
Datum
lockfence_complete(PG_FUNCTION_ARGS)
{
	TimestampTz now;
	Request note;

	/* The note comes first, because any error after it undoes the caller's work too. */
	request_begin(&note, OP_NOTE_COMPLETE);
	note.mailbox = call_mailbox();
	request_read_name(&note, fcinfo);
	note.items[0].token = DatumGetInt64(lf_required_arg(fcinfo, 2, "token"));
	defer_review_of_completion(&note);
	call_keeper(&note);

	lf_text_arg(fcinfo, 1, "run", note.arguments.run, sizeof(note.arguments.run));
	now = lf_clock_now();
	record_in_transaction(&note, now, lf_period_end_arg(fcinfo, 3, "keep", now));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lockfence_finish);
Datum
lockfence_finish(PG_FUNCTION_ARGS)
{
	Request request;

	request_begin(&request, OP_FINISH);
	request_read_run_and_token(&request, fcinfo);
	request.mailbox = call_mailbox();

	/* The record would outlive a rollback of that work. */
	if (transaction_has_work())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot finish a run in a transaction that has written, or is guarded"),
				errhint("Call lockfence.complete instead, or commit first."));
	call_keeper(&request);
	raise_problem(failure_of(&request));
	PG_RETURN_BOOL(request.reply.outcome == OUTCOME_YES);
}

PG_FUNCTION_INFO_V1(lockfence_forget);
Datum
lockfence_forget(PG_FUNCTION_ARGS)
{
	char name[LF_MAX_NAME_BYTES + 1];
	char run[LF_MAX_RUN_BYTES + 1];
	RunRecord record;

	lf_text_arg(fcinfo, 0, "lock name", name, sizeof(name));
	lf_text_arg(fcinfo, 1, "run", run, sizeof(run));
	(void) call_mailbox();
	PreventCommandIfReadOnly("forget()");

	if (!runs_find(name, run, &record) || record.keep_until <= lf_clock_now())
		PG_RETURN_BOOL(false);
	if (!has_privs_of_role(GetUserId(), record.owner))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for run \"%s\" of lock \"%s\"", run, name),
			errdetail("Only a role with the rights of the one that completed it may forget it."));
	PG_RETURN_BOOL(runs_delete(&record, true));
}
