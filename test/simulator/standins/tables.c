/*
 * tables.c
 *		Stands in for the lock table, the history, the attempts and the completed runs.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/faults.h"
#include "test/simulator/world/random.h"
#include "lock/keeper/table_locks.h"
#include "lock/model/runs.h"
#include "test/simulator/standins/standins.h"

#define ROWS_PER_PAGE 4

/* The places of three columns in lockfence.ended_attempts. */
#define ATTEMPT_TOKEN 1
#define ATTEMPT_NAME 4
#define ATTEMPT_OUTCOME 7

static PER_PROCESS int next_to_read;
static PER_PROCESS int next_to_insert;

/* For each run, who has inserted its record without committing yet, and on which server. */
static const Process *run_inserter[MAX_RUNS];
static TimestampTz run_inserted_at[MAX_RUNS];
static int64 run_inserted_token[MAX_RUNS];

static void
access_table(void)
{
	step();
	if (me->kind == PROCESS_KEEPER)
		batch_touches_row();
	CHECK_FOR_INTERRUPTS();
	if (me->signals & SIGNAL_TABLE_ERROR)
	{
		me->signals &= ~SIGNAL_TABLE_ERROR;
		note_table_error(ERRCODE_IO_ERROR, ANY_NAME);
		ereport(ERROR, errcode(ERRCODE_IO_ERROR), errmsg("could not read a table"));
	}
}

bool
ConditionalLockRelationOid(Oid relid, LOCKMODE lockmode)
{
	return present >= server.locked_until[relid - lf_relation_oid(0)];
}

TablesState
tables_lock(TableLocks *locks, LfInstall install, TimestampTz now)
{
	batch_begins();
	if (ConditionalLockRelationOid(install.leases, RowExclusiveLock))
		return TABLES_LOCKED;
	locks->busy_until = now + MILLISECONDS(5);
	return TABLES_BUSY;
}

/* An administrator has locked the rows of that name. */
static bool
is_locked(int name)
{
	return name == server.locked_name && present < server.name_locked_until;
}

static void
need_room(int name)
{
	if (present >= server.disk_full_until)
		return;
	note_table_error(ERRCODE_DISK_FULL, name);
	ereport(ERROR, errcode(ERRCODE_DISK_FULL), errmsg("could not extend a table"));
}

void
store_open(Store *store, Oid leases, TimestampTz epoch)
{
	access_table();
	*store = (Store){.epoch = epoch, .earliest_end = NEVER};
}

void
store_close(Store *store)
{
	step();
}

static Lease
decode(const Store *store, const Row *row)
{
	Lease lease = row->lease;

	lease.predates_start = row->epoch != store->epoch;
	if (lease.predates_start)
		lease.expires_at = lease_end_after_restart(lease.expires_at, lease.last_ttl, store->epoch);
	return lease;
}

static int
slot_of(const Grant *grant)
{
	return (int) ItemPointerGetBlockNumber(&grant->row);
}

static bool
read_if_named(const Store *store, int slot, int number, const char *name, Grant *grant)
{
	const Row *row = database.rows[slot];

	if (row == NULL || row->name != number)
		return false;
	*grant = (Grant){.name = name, .lease = decode(store, row)};
	ItemPointerSet(&grant->row, slot, 1);
	return true;
}

void
store_seek(Store *store, const char *name)
{
	access_table();
	store->sought = name;
	next_to_read = 0;
}

bool
store_next(Store *store, Grant *grant)
{
	int number = number_in(store->sought);

	if (number == NAME_HELD_FOR_GOOD && next_to_read++ == 0)
	{
		*grant = (Grant){.name = store->sought, .lease = {.token = 1, .expires_at = 2 * present}};
		return true;
	}
	if (number >= MAX_NAMES)
		return false;
	while (next_to_read < database.slots)
	{
		if (read_if_named(store, next_to_read++, number, store->sought, grant))
			return true;
	}
	return false;
}

bool
store_fetch(const Store *store, const char *name, Grant *grant)
{
	return read_if_named(store, slot_of(grant), number_in(name), name, grant);
}

bool
store_peek(Oid leases, TimestampTz epoch, const char *name, int64 token, Lease *lease)
{
	bool found = false;
	Store store;
	Grant grant;

	store_open(&store, leases, epoch);
	store_seek(&store, name);
	while (!found && store_next(&store, &grant))
		found = grant.lease.token == token;
	store_close(&store);
	if (found)
		*lease = grant.lease;
	return found;
}

BlockNumber
store_pages(const Store *store)
{
	return (database.slots + ROWS_PER_PAGE - 1) / ROWS_PER_PAGE;
}

void
store_survey(const Store *store, BlockNumber first, BlockNumber count, Moment at, Survey *survey)
{
	access_table();
	for (BlockNumber slot = first * ROWS_PER_PAGE; slot < (first + count) * ROWS_PER_PAGE; slot++)
	{
		const Row *row = database.rows[slot];
		Lease lease;

		if (row == NULL)
			continue;
		lease = decode(store, row);
		survey->has_grace |= lease_has_grace(&lease);
		if (lease_is_over(&lease, at) && !is_locked(row->name))
			survey->names = lappend(survey->names, pstrdup(lock_name(row->name)));
		else
			survey->earliest_end = Min(survey->earliest_end, lease_end(&lease, at));
	}
}

static Row *
encode(const Grant *grant, TimestampTz epoch)
{
	Row *row = arena_allocate(sizeof(Row));

	*row = (Row){.name = number_in(grant->name), .epoch = epoch, .lease = grant->lease};
	return row;
}

static void
check_still_there(const Grant *grant)
{
	const Row *row = database.rows[slot_of(grant)];

	check(row != NULL && row->name == number_in(grant->name), NO_CRASH,
		  "the keeper writes a row of %s that is not there", grant->name);
}

void
store_write(Store *store, Grant *grant)
{
	int name = number_in(grant->name);

	access_table();
	if (!ItemPointerIsValid(&grant->row) || one_in(8))
		need_room(name);
	if (ItemPointerIsValid(&grant->row) && is_locked(name))
	{
		note_table_error(ERRCODE_LOCK_NOT_AVAILABLE, name);
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("a row is locked"));
	}
	if (ItemPointerIsValid(&grant->row))
		check_still_there(grant);
	else
	{
		while (next_to_insert < MAX_ROWS && database.rows[next_to_insert] != NULL)
			next_to_insert++;
		check(next_to_insert < MAX_ROWS, NO_LEAK, "the lock table is full");
		ItemPointerSet(&grant->row, next_to_insert, 1);
		next_to_insert++;
		store->bytes_inserted += BLCKSZ / ROWS_PER_PAGE;
	}
	transaction_add_change(CHANGE_ROW, slot_of(grant))->row =
		encode(grant, lease_row_epoch(&grant->lease, store->epoch));
	store->earliest_end = Min(store->earliest_end, grant->lease.expires_at);
}

bool
store_delete_unless_locked(Store *store, Grant *grant)
{
	access_table();
	check_still_there(grant);
	if (is_locked(number_in(grant->name)))
		return false;
	(void) transaction_add_change(CHANGE_ROW, slot_of(grant));
	return true;
}

void
history_append(Journal *history, const Grant *grant, const Ending *ending)
{
	Change *change;

	access_table();
	need_room(NO_NAME);
	change = transaction_add_change(CHANGE_HISTORY, 0);
	change->row = encode(grant, 0);
	change->ending = *ending;
	history->appended++;
}

/* Only the attempts come here. */
void
journal_append(Journal *journal, JournalTable *table, Datum *values, bool *nulls)
{
	Change *change;

	access_table();
	need_room(NO_NAME);
	change = transaction_add_change(CHANGE_ATTEMPT,
									number_in(TextDatumGetCString(values[ATTEMPT_NAME])));
	change->token = DatumGetInt64(values[ATTEMPT_TOKEN]);
	strlcpy(change->outcome, TextDatumGetCString(values[ATTEMPT_OUTCOME]), sizeof(change->outcome));
	journal->appended++;
}

static const Process *
inserter_of(int run)
{
	return run_inserted_at[run] >= server.started_at ? run_inserter[run] : NULL;
}

bool
runs_are_changing(const char *name, const char *run)
{
	access_table();
	return inserter_of(number_in(run)) != NULL && inserter_of(number_in(run)) != me;
}

bool
runs_find(const char *name, const char *run, RunRecord *record)
{
	int number = number_in(run);
	bool is_own;
	bool found;

	access_table();
	is_own = inserter_of(number) == me;
	found = is_own || database.run_done[number] != NULL;
	*record = (RunRecord){.name = name,
						  .run = run,
						  .holder = "",
						  .token = is_own ? run_inserted_token[number] : database.run_token[number],
						  .completed_at = present,
						  .keep_until = NEVER};
	step();
	return found;
}

bool
runs_insert(const RunRecord *record, bool wait)
{
	int run = number_in(record->run);

	access_table();
	while (wait && inserter_of(run) != NULL)
	{
		sleep_interruptibly(run_inserter, NEVER);
		CHECK_FOR_INTERRUPTS();
	}
	if (wait && database.run_done[run] != NULL)
		ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION), errmsg("duplicate run"));
	if (inserter_of(run) != NULL || database.run_done[run] != NULL)
		return false;
	run_inserter[run] = me;
	run_inserted_at[run] = present;
	run_inserted_token[run] = record->token;
	transaction_add_change(CHANGE_RUN, run)->token = record->token;
	return true;
}

void
tables_end_transaction(void)
{
	next_to_insert = 0;
	if (transaction_find_change(CHANGE_RUN) == NULL)
		return;
	for (int run = 0; run < MAX_RUNS; run++)
	{
		if (run_inserter[run] == me)
			run_inserter[run] = NULL;
	}
	wake(run_inserter);
}
