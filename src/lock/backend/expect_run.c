/*
 * expect_run.c
 *		The SQL function with which a role promises that a job will run.
 *
 * It works in the caller's transaction. It cannot be SECURITY DEFINER, because it
 * must know who calls, so it becomes the table's owner only to write.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "lock/backend/caller.h"
#include "lock/backend/failure.h"
#include "lock/ipc/clock.h"
#include "lock/model/policies.h"

/* Each is two series of the metrics. */
#define MAX_EXPECTED_JOBS 1000

#define FIND_JOB "SELECT FROM lockfence.expected_jobs WHERE name = $1"
#define IS_OURS "pg_has_role($3, job.owner, 'USAGE')"

/* Its arguments are the name, the interval and the caller. Returns whether it has met a row. */
static bool
run_on_jobs(FunctionCallInfo fcinfo, Oid caller, const char *sql)
{
	Oid types[] = {TEXTOID, INTERVALOID, OIDOID};
	Datum values[] = {PG_GETARG_DATUM(0), PG_GETARG_DATUM(1), ObjectIdGetDatum(caller)};
	const char nulls[] = {' ', PG_ARGISNULL(1) ? 'n' : ' ', ' '};

	if (SPI_execute_with_args(sql, lengthof(types), types, values, nulls, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	return SPI_processed > 0;
}

/* It counts the rows of open transactions too, or each of those could reach the limit. */
static void
check_room(void)
{
	Relation table = table_open(lf_relation_oid(LF_EXPECTED_JOBS), AccessShareLock);
	SnapshotData dirty;
	SysScanDesc scan;
	HeapTuple row;
	int jobs = 0;

	InitDirtySnapshot(dirty);
	scan = systable_beginscan(table, InvalidOid, false, &dirty, 0, NULL);

	/* A row that is being updated has a newer version. One that is being deleted may come back. */
	while ((row = systable_getnext(scan)) != NULL)
		jobs += !TransactionIdIsValid(dirty.xmax) ||
				ItemPointerEquals(&row->t_self, &row->t_data->t_ctid);
	systable_endscan(scan);
	table_close(table, NoLock);
	if (jobs >= MAX_EXPECTED_JOBS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot expect more than %d jobs", MAX_EXPECTED_JOBS),
				errhint("See the view lockfence.jobs, and take back those that are gone."));
}

/* Returns false if the job is another role's. */
static bool
set_expectation(FunctionCallInfo fcinfo, Oid caller)
{
	if (PG_ARGISNULL(1))
		return run_on_jobs(
				   fcinfo, caller,
				   "DELETE FROM lockfence.expected_jobs AS job WHERE name = $1 AND " IS_OURS) ||
			   !run_on_jobs(fcinfo, caller, FIND_JOB);

	if (!run_on_jobs(fcinfo, caller, FIND_JOB))
		check_room();

	/* A repeat keeps the start, or a job that sets its own promise would never be overdue. */
	return run_on_jobs(fcinfo, caller,
					   "INSERT INTO lockfence.expected_jobs AS job "
					   "VALUES ($1, $2, lockfence.lease_clock(), $3::regrole) "
					   "ON CONFLICT (name) DO UPDATE SET within = $2 WHERE " IS_OURS);
}

static Oid
owner_of_table(void)
{
	Relation table = table_open(lf_relation_oid(LF_EXPECTED_JOBS), AccessShareLock);
	Oid owner = table->rd_rel->relowner;

	table_close(table, NoLock);
	return owner;
}

PG_FUNCTION_INFO_V1(lockfence_expect_run);
Datum
lockfence_expect_run(PG_FUNCTION_ARGS)
{
	char name[LF_MAX_NAME_BYTES + 1];
	Oid caller;
	int context;
	bool is_ours;

	lf_text_arg(fcinfo, 0, "lock name", name, sizeof(name));
	(void) call_mailbox();
	if (!PG_ARGISNULL(1))
		(void) lf_period_end_arg(fcinfo, 1, "within", lf_clock_now());
	GetUserIdAndSecContext(&caller, &context);
	policies_refresh();
	if (!policy_admits_role(policy_for(name), caller))
		raise_problem(role_not_admitted(name, caller));

	/* After an error, the abort restores the role. */
	SetUserIdAndSecContext(owner_of_table(), context | SECURITY_LOCAL_USERID_CHANGE);
	SPI_connect();
	is_ours = set_expectation(fcinfo, caller);
	SPI_finish();
	SetUserIdAndSecContext(caller, context);

	if (!is_ours)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for job \"%s\"", name),
			errdetail("Only a role with the rights of the one that expects it may change that."));
	PG_RETURN_VOID();
}
