/*
 * store.c
 *		The lock table.
 *
 * The keeper reads and writes it below the executor, which spares each request
 * a plan and lets it go straight to a row's newest version. That matters while
 * an old snapshot keeps a busy lock's dead versions in the way of the index.
 */
#include "postgres.h"

#include "access/hash.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/indexes.h"
#include "common/latest_rows.h"
#include "lock/model/store.h"
#include "lock/model/tables.h"

/* In the order of the table lockfence.leases. */
typedef enum Column
{
	COLUMN_EPOCH,
	COLUMN_TTL,
	COLUMN_LAST_TTL,
	COLUMN_SESSION,
	COLUMN_TOKEN,
	COLUMN_ACQUIRED_AT,
	COLUMN_EXPIRES_AT,
	COLUMN_OWNER,
	COLUMN_RELEASED,
	COLUMN_DURABLE,
	COLUMN_NAME,
	COLUMN_HOLDER,
	COLUMN_REQUEST_ID,

	/* These are NULL for a plain grant, and so take no room. */
	COLUMN_SHARED,
	COLUMN_MAX_HOLDERS,
	COLUMN_GRACE,
	COLUMN_DELAYED,
	COLUMN_SHARED_TOKEN,
	COLUMN_UNCLAIMED,
	COLUMN_RUN,
	COLUMN_COMPLETE_WAS_CALLED,
	COLUMN_COUNT
} Column;

/* This is under half, because each version of a row also needs a line pointer. */
#define MOVED_ROWS_FILLFACTOR 45

/* A new row leaves room for so many versions, so that a renewal needs no page of a full disk. */
#define SPARE_VERSIONS 4

/* A search for a token reads so many rows of the lock before it turns to the index of tokens. */
#define FEW_ROWS 4

static const Oid column_types[COLUMN_COUNT] = {
	[COLUMN_EPOCH] = TIMESTAMPTZOID,
	[COLUMN_TTL] = INT8OID,
	[COLUMN_LAST_TTL] = INT8OID,
	[COLUMN_SESSION] = INT8OID,
	[COLUMN_TOKEN] = INT8OID,
	[COLUMN_ACQUIRED_AT] = TIMESTAMPTZOID,
	[COLUMN_EXPIRES_AT] = TIMESTAMPTZOID,
	[COLUMN_OWNER] = ANY_ROLE_TYPE,
	[COLUMN_RELEASED] = BOOLOID,
	[COLUMN_DURABLE] = BOOLOID,
	[COLUMN_NAME] = TEXTOID,
	[COLUMN_HOLDER] = TEXTOID,
	[COLUMN_REQUEST_ID] = TEXTOID,
	[COLUMN_SHARED] = BOOLOID,
	[COLUMN_MAX_HOLDERS] = INT4OID,
	[COLUMN_GRACE] = INT8OID,
	[COLUMN_DELAYED] = BOOLOID,
	[COLUMN_SHARED_TOKEN] = INT8OID,
	[COLUMN_UNCLAIMED] = BOOLOID,
	[COLUMN_RUN] = TEXTOID,
	[COLUMN_COMPLETE_WAS_CALLED] = BOOLOID,
};

void
store_open(Store *store, Oid leases, TimestampTz epoch)
{
	Relation table = table_open(leases, AccessShareLock);

	table_check_columns(table, column_types, COLUMN_COUNT);
	*store = (Store){.table = table,
					 .snapshot = RegisterSnapshot(GetLatestSnapshot()),
					 .epoch = epoch,
					 .earliest_end = NEVER};
}

/* An open scan pins a bucket of the index, which could then not be split. */
static void
end_scan(Store *store)
{
	Relation index;

	if (store->scan == NULL)
		return;
	index = store->scan->indexRelation;
	index_endscan(store->scan);
	ExecDropSingleTupleTableSlot(store->slot);
	index_close(index, AccessShareLock);
	store->scan = NULL;
}

void
store_close(Store *store)
{
	end_scan(store);
	lf_close_indexes(store->indexes);
	UnregisterSnapshot(store->snapshot);
	table_close(store->table, AccessShareLock);
}

static void
decode(const Store *store, HeapTuple row, Lease *lease)
{
	Terms *terms = &lease->terms;
	Datum values[COLUMN_COUNT] = {0}; /* as heap_deform_tuple leaves a NULL */
	bool nulls[COLUMN_COUNT];

	heap_deform_tuple(row, RelationGetDescr(store->table), values, nulls);
	lease->token = DatumGetInt64(values[COLUMN_TOKEN]);
	lease->acquired_at = DatumGetTimestampTz(values[COLUMN_ACQUIRED_AT]);
	lease->expires_at = DatumGetTimestampTz(values[COLUMN_EXPIRES_AT]);
	lease->last_ttl = DatumGetInt64(values[COLUMN_LAST_TTL]);
	lease->released = DatumGetBool(values[COLUMN_RELEASED]);
	lease->delayed = DatumGetBool(values[COLUMN_DELAYED]);
	lease->unclaimed = DatumGetBool(values[COLUMN_UNCLAIMED]);
	lease->complete_was_called = DatumGetBool(values[COLUMN_COMPLETE_WAS_CALLED]);
	terms->ttl = DatumGetInt64(values[COLUMN_TTL]);
	terms->grace = values[COLUMN_GRACE] == 0 ? 0 : DatumGetInt64(values[COLUMN_GRACE]);
	terms->session = nulls[COLUMN_SESSION] ? 0 : DatumGetInt64(values[COLUMN_SESSION]);
	terms->owner = DatumGetObjectId(values[COLUMN_OWNER]);
	terms->max_holders = DatumGetInt32(values[COLUMN_MAX_HOLDERS]);
	terms->shared = DatumGetBool(values[COLUMN_SHARED]);
	terms->durable = DatumGetBool(values[COLUMN_DURABLE]);
	text_to_cstring_buffer(DatumGetTextPP(values[COLUMN_HOLDER]), terms->holder,
						   sizeof(terms->holder));
	terms->request_id[0] = '\0';
	if (!nulls[COLUMN_REQUEST_ID])
		text_to_cstring_buffer(DatumGetTextPP(values[COLUMN_REQUEST_ID]), terms->request_id,
							   sizeof(terms->request_id));
	lease->run[0] = '\0';
	if (!nulls[COLUMN_RUN])
		text_to_cstring_buffer(DatumGetTextPP(values[COLUMN_RUN]), lease->run, sizeof(lease->run));

	lease->predates_start = DatumGetTimestampTz(values[COLUMN_EPOCH]) != store->epoch;
	if (lease->predates_start)
		lease->expires_at =
			lease_end_after_restart(lease->expires_at, lease->last_ttl, store->epoch);
}

static const text *
name_in(const Store *store, HeapTuple row)
{
	bool isnull;

	return DatumGetTextPP(
		heap_getattr(row, COLUMN_NAME + 1, RelationGetDescr(store->table), &isnull));
}

static bool
has_name(const Store *store, HeapTuple row, const char *name)
{
	const text *found = name_in(store, row);
	size_t length = strlen(name);

	return VARSIZE_ANY_EXHDR(found) == length && memcmp(VARDATA_ANY(found), name, length) == 0;
}

void
store_seek(Store *store, const char *name)
{
	ScanKeyData key;

	if (store->scan == NULL)
	{
		Relation index = index_open(lf_relation_oid(LF_LEASES_INDEX), AccessShareLock);

		store->slot = table_slot_create(store->table, NULL);
		store->scan =
			compat_index_beginscan(store->table, index, lf_scan_snapshot(store->snapshot), 1);
	}
	ScanKeyInit(&key, 1, HTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(name));
	index_rescan(store->scan, &key, 1, NULL, 0);
	store->sought = name;
}

static bool
read_if_named(const Store *store, HeapTuple row, const char *name, Grant *grant)
{
	if (!has_name(store, row, name))
		return false;
	grant->name = name;
	grant->row = row->t_self;
	grant->changed = false;
	grant->completed_at = 0;
	decode(store, row, &grant->lease);
	return true;
}

bool
store_next(Store *store, Grant *grant)
{
	while (index_getnext_slot(store->scan, ForwardScanDirection, store->slot))
	{
		HeapTuple row = ExecFetchSlotHeapTuple(store->slot, false, NULL);

		/* The index knows only hashes. */
		if (lf_row_is_visible(store->table, store->slot, store->snapshot) &&
			read_if_named(store, row, store->sought, grant))
			return true;
	}
	return false;
}

bool
store_fetch(const Store *store, const char *name, Grant *grant)
{
	HeapTupleData row = {.t_self = grant->row};
	Buffer buffer;
	bool found;

	if (!heap_fetch(store->table, store->snapshot, &row, &buffer, false))
		return false;
	found = read_if_named(store, &row, name, grant);
	ReleaseBuffer(buffer);
	return found;
}

static SysScanDesc
scan_shared_tokens(const Store *store, ScanKey key)
{
	return systable_beginscan(store->table, lf_relation_oid(LF_LEASES_TOKEN_INDEX), true,
							  lf_scan_snapshot(store->snapshot), 1, key);
}

static bool
find_shared(const Store *store, const char *name, int64 token, Grant *grant)
{
	bool found = false;
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple row;

	ScanKeyInit(&key, COLUMN_SHARED_TOKEN + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(token));
	scan = scan_shared_tokens(store, &key);
	while (!found && (row = lf_next_visible_row(scan, store->snapshot)) != NULL)
		found = read_if_named(store, row, name, grant) && grant->lease.token == token;
	systable_endscan(scan);
	return found;
}

/* A row from the dump of an earlier version has no shared_token until the keeper writes it. */
static bool
all_shared_tokens_are_indexed(const Store *store)
{
	SysScanDesc scan;
	ScanKeyData key;
	bool all;

	ScanKeyEntryInitialize(&key, SK_ISNULL | SK_SEARCHNULL, COLUMN_SHARED_TOKEN + 1,
						   InvalidStrategy, InvalidOid, InvalidOid, InvalidOid, (Datum) 0);
	scan = scan_shared_tokens(store, &key);
	all = lf_next_visible_row(scan, store->snapshot) == NULL;
	systable_endscan(scan);
	return all;
}

static bool
find_token(Store *store, const char *name, int64 token, Grant *grant)
{
	bool may_be_shared = true;

	store_seek(store, name);
	for (int rows = 1; store_next(store, grant); rows++)
	{
		if (grant->lease.token == token)
			return true;

		/* No exclusive grant stands beside a shared one. */
		if (!may_be_shared && grant->lease.terms.shared && !grant->lease.released)
			return false;
		if (rows == FEW_ROWS)
		{
			if (find_shared(store, name, token, grant))
				return true;
			may_be_shared = !all_shared_tokens_are_indexed(store);
		}
	}
	return false;
}

bool
store_peek(Oid leases, TimestampTz epoch, const char *name, int64 token, Lease *lease)
{
	Store store;
	Grant grant;
	bool found;

	store_open(&store, leases, epoch);
	found = find_token(&store, name, token, &grant);
	store_close(&store);
	if (found)
		*lease = grant.lease;
	return found;
}

/* The keeper cannot change a row that an administrator has locked. */
static bool
is_locked(TableScanDesc scan, HeapTuple row)
{
	Buffer buffer = ((HeapScanDesc) scan)->rs_cbuf;
	TM_Result state;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	state = HeapTupleSatisfiesUpdate(row, GetCurrentCommandId(false), buffer);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return state != TM_Ok;
}

void
store_survey(const Store *store, BlockNumber first, BlockNumber count, Moment at, Survey *survey)
{
	TableScanDesc scan =
		table_beginscan_strat(store->table, store->snapshot, 0, NULL, false, false);
	HeapTuple row;

	heap_setscanlimits(scan, first, count);
	while ((row = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Lease lease;

		decode(store, row, &lease);
		if (lease_is_over(&lease, at) && !is_locked(scan, row))
			survey->names = lappend(survey->names, text_to_cstring(name_in(store, row)));
		else
		{
			survey->earliest_end = Min(survey->earliest_end, lease_end(&lease, at));
			survey->has_grace |= lease_has_grace(&lease);
		}
	}
	table_endscan(scan);
}

BlockNumber
store_pages(const Store *store)
{
	return RelationGetNumberOfBlocks(store->table);
}

Oid
store_file(const Store *store)
{
	return compat_relation_file(store->table);
}

static void
raise_row_changed(void)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("a row of table \"%s.leases\" was changed by another process", LF_SCHEMA));
}

/* The keeper remembers where rows lie, and hears of other writers only through a trigger. */
static void
check_still_there(const Store *store, const Grant *grant)
{
	HeapTupleData row = {.t_self = grant->row};
	Buffer buffer;

	if (!heap_fetch(store->table, store->snapshot, &row, &buffer, false) ||
		!has_name(store, &row, grant->name))
		raise_row_changed();

	/* An index scan would have done this. It leaves room for the next version. */
	heap_page_prune_opt(store->table, buffer);
	ReleaseBuffer(buffer);
}

static HeapTuple
encode(const Store *store, const Grant *grant)
{
	const Lease *lease = &grant->lease;
	const Terms *terms = &lease->terms;
	Datum values[COLUMN_COUNT] = {
		[COLUMN_EPOCH] = TimestampTzGetDatum(lease_row_epoch(lease, store->epoch)),
		[COLUMN_TTL] = Int64GetDatum(terms->ttl),
		[COLUMN_LAST_TTL] = Int64GetDatum(lease->last_ttl),
		[COLUMN_SESSION] = Int64GetDatum(terms->session),
		[COLUMN_TOKEN] = Int64GetDatum(lease->token),
		[COLUMN_ACQUIRED_AT] = TimestampTzGetDatum(lease->acquired_at),
		[COLUMN_EXPIRES_AT] = TimestampTzGetDatum(lease->expires_at),
		[COLUMN_OWNER] = ObjectIdGetDatum(terms->owner),
		[COLUMN_RELEASED] = BoolGetDatum(lease->released),
		[COLUMN_DURABLE] = BoolGetDatum(terms->durable),
		[COLUMN_NAME] = CStringGetTextDatum(grant->name),
		[COLUMN_HOLDER] = CStringGetTextDatum(terms->holder),
		[COLUMN_REQUEST_ID] = CStringGetTextDatum(terms->request_id),
		[COLUMN_SHARED] = BoolGetDatum(true),
		[COLUMN_MAX_HOLDERS] = Int32GetDatum(terms->max_holders),
		[COLUMN_GRACE] = Int64GetDatum(terms->grace),
		[COLUMN_DELAYED] = BoolGetDatum(true),
		[COLUMN_SHARED_TOKEN] = Int64GetDatum(lease->token),
		[COLUMN_UNCLAIMED] = BoolGetDatum(true),
		[COLUMN_RUN] = lease->run[0] != '\0' ? CStringGetTextDatum(lease->run) : (Datum) 0,
		[COLUMN_COMPLETE_WAS_CALLED] = BoolGetDatum(true),
	};
	bool nulls[COLUMN_COUNT] = {
		[COLUMN_SESSION] = terms->session == 0,
		[COLUMN_REQUEST_ID] = terms->request_id[0] == '\0',
		[COLUMN_SHARED] = !terms->shared,
		[COLUMN_MAX_HOLDERS] = terms->max_holders == 0,
		[COLUMN_GRACE] = terms->grace == 0,
		[COLUMN_DELAYED] = !lease->delayed,
		[COLUMN_SHARED_TOKEN] = !terms->shared,
		[COLUMN_UNCLAIMED] = !lease->unclaimed,
		[COLUMN_RUN] = lease->run[0] == '\0',
		[COLUMN_COMPLETE_WAS_CALLED] = !lease->complete_was_called,
	};

	return heap_form_tuple(RelationGetDescr(store->table), values, nulls);
}

static void
set_fillfactor(Relation table, int percent)
{
	if (table->rd_options != NULL)
		((StdRdOptions *) table->rd_options)->fillfactor = percent;
}

/*
 * Inserts the row if its place is invalid. It goes to no page that would then be
 * fuller than so many percent. The heap has no other way of being told than the
 * table's fillfactor: this changes only the keeper's copy of that.
 */
static TM_Result
put_row(Relation table, ItemPointer place, HeapTuple row, int percent)
{
	int fillfactor = RelationGetFillFactor(table, HEAP_DEFAULT_FILLFACTOR);
	volatile TM_Result result = TM_Ok;

	set_fillfactor(table, Min(fillfactor, percent));
	PG_TRY();
	{
		if (ItemPointerIsValid(place))
			result = compat_heap_try_update(table, place, row);
		else
			simple_heap_insert(table, row);
	}
	PG_FINALLY();
	{
		set_fillfactor(table, fillfactor);
	}
	PG_END_TRY();
	return result;
}

/*
 * Locks that are renewed in one batch need room for two versions each, or they
 * all move to another full page, with new index entries, every time. So a row
 * that has to move goes to a page that is kept half empty. The table's own
 * fillfactor would take that room for every lock.
 */
static void
update_row(Relation table, ItemPointer place, HeapTuple row)
{
	TM_Result result = put_row(table, place, row, MOVED_ROWS_FILLFACTOR);

	/* Every other call would wait for that transaction too. */
	if (result == TM_BeingModified)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("a row of table \"%s.leases\" is locked by another transaction", LF_SCHEMA));
	if (result != TM_Ok)
		raise_row_changed();
}

void
store_write(Store *store, Grant *grant)
{
	HeapTuple row = encode(store, grant);

	end_scan(store);
	if (ItemPointerIsValid(&grant->row))
	{
		check_still_there(store, grant);
		update_row(store->table, &grant->row, row);
		store->dead += !HeapTupleIsHeapOnly(row);
	}
	else
	{
		int spare_percent = (int) (100 * SPARE_VERSIONS * row->t_len / BLCKSZ) + 1;

		(void) put_row(store->table, &grant->row, row, 100 - spare_percent);
		store->bytes_inserted += row->t_len;
	}
	if (!HeapTupleIsHeapOnly(row))
	{
		if (store->indexes == NIL)
			store->indexes = lf_open_indexes(store->table);
		lf_index_row(store->indexes, store->table, row);
	}

	grant->row = row->t_self;
	store->earliest_end = Min(store->earliest_end, grant->lease.expires_at);
	heap_freetuple(row);
}

bool
store_delete_unless_locked(Store *store, Grant *grant)
{
	check_still_there(store, grant);
	if (!table_try_delete(store->table, &grant->row, false))
		return false;
	store->dead++;
	return true;
}
