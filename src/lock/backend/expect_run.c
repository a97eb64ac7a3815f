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
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/latest_rows.h"
#include "lock/backend/caller.h"
#include "lock/backend/failure.h"
#include "lock/ipc/clock.h"
#include "lock/model/policies.h"
#include "lock/model/tables.h"

/* Each is two series of the metrics. */
#define MAX_EXPECTED_JOBS 1000

#define NAME_COLUMN 1
#define OWNER_COLUMN 4

static const Oid column_types[] = {TEXTOID, INTERVALOID, TIMESTAMPTZOID, ANY_ROLE_TYPE};

typedef struct Job
{
	ItemPointerData row;
	Oid owner;
} Job;

static bool
find_job(Relation table, Datum name, Job *job)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple row;
	bool isnull;

	ScanKeyInit(&key, NAME_COLUMN, BTEqualStrategyNumber, F_TEXTEQ, name);
	scan = systable_beginscan(table, InvalidOid, false, lf_scan_snapshot(snapshot), 1, &key);
	row = lf_next_visible_row(scan, snapshot);
	if (row != NULL)
	{
		job->row = row->t_self;
		job->owner =
			DatumGetObjectId(heap_getattr(row, OWNER_COLUMN, RelationGetDescr(table), &isnull));
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	return row != NULL;
}

/* It counts the rows of open transactions too, or each of those could reach the limit. */
static void
check_room(Relation table)
{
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
	if (jobs >= MAX_EXPECTED_JOBS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot expect more than %d jobs", MAX_EXPECTED_JOBS),
				errhint("See the view lockfence.jobs, and take back those that are gone."));
}

/* This and the next return false if the job is another role's. */
static bool
take_back(Relation table, Datum name)
{
	Job job;

	/* The row may change while we wait to delete it. */
	while (find_job(table, name, &job))
	{
		if (!has_privs_of_role(GetUserId(), job.owner))
			return false;
		(void) table_try_delete(table, &job.row, true);
		CommandCounterIncrement();
	}
	return true;
}

static bool
promise(Relation table, Datum name, Datum within)
{
	/* A repeat keeps the start, or a job that sets its own promise would never be overdue. */
	static const char sql[] = "INSERT INTO lockfence.expected_jobs AS job "
							  "VALUES ($1, $2, lockfence.lease_clock(), $3::regrole) "
							  "ON CONFLICT (name) DO UPDATE SET within = $2 "
							  "WHERE pg_has_role($3, job.owner, 'USAGE')";
	Oid types[] = {TEXTOID, INTERVALOID, OIDOID};
	Datum values[] = {name, within, ObjectIdGetDatum(GetUserId())};
	Oid caller;
	int context;
	bool is_ours;
	Job job;

	if (!find_job(table, name, &job))
		check_room(table);

	/* After an error, the abort restores the role. */
	GetUserIdAndSecContext(&caller, &context);
	SetUserIdAndSecContext(table->rd_rel->relowner, context | SECURITY_LOCAL_USERID_CHANGE);
	SPI_connect();
	if (SPI_execute_with_args(sql, lengthof(types), types, values, NULL, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	is_ours = SPI_processed > 0;
	SPI_finish();
	SetUserIdAndSecContext(caller, context);
	return is_ours;
}

PG_FUNCTION_INFO_V1(lockfence_expect_run);
Datum
lockfence_expect_run(PG_FUNCTION_ARGS)
{
	char name[LF_MAX_NAME_BYTES + 1];
	Oid caller = GetUserId();
	Relation table;
	bool is_ours;

	lf_text_arg(fcinfo, 0, "lock name", name, sizeof(name));
	(void) call_mailbox();
	if (!PG_ARGISNULL(1))
		(void) lf_period_end_arg(fcinfo, 1, "within", lf_clock_now());
	policies_refresh();
	if (!policy_admits_role(policy_for(name), caller))
		raise_problem(role_not_admitted(name, caller));

	PreventCommandIfReadOnly("expect_run()");
	table = table_open_checked(LF_EXPECTED_JOBS, RowExclusiveLock, column_types,
							   lengthof(column_types));
	is_ours = PG_ARGISNULL(1) ? take_back(table, CStringGetTextDatum(name))
							  : promise(table, CStringGetTextDatum(name), PG_GETARG_DATUM(1));
	table_close(table, NoLock);

	if (!is_ours)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for job \"%s\"", name),
			errdetail("Only a role with the rights of the one that expects it may change that."));
	PG_RETURN_VOID();
}
