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
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "lock/ipc/clock.h"
#include "lock/model/store.h"

/* In the order of CREATE TABLE lockfence.leases. */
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
	COLUMN_COUNT
} Column;

static const Oid column_types[COLUMN_COUNT] = {
	[COLUMN_EPOCH] = TIMESTAMPTZOID,
	[COLUMN_TTL] = INT8OID,
	[COLUMN_LAST_TTL] = INT8OID,
	[COLUMN_SESSION] = INT8OID,
	[COLUMN_TOKEN] = INT8OID,
	[COLUMN_ACQUIRED_AT] = TIMESTAMPTZOID,
	[COLUMN_EXPIRES_AT] = TIMESTAMPTZOID,
	[COLUMN_OWNER] = REGROLEOID,
	[COLUMN_RELEASED] = BOOLOID,
	[COLUMN_DURABLE] = BOOLOID,
	[COLUMN_NAME] = TEXTOID,
	[COLUMN_HOLDER] = TEXTOID,
	[COLUMN_REQUEST_ID] = TEXTOID,
};

static void
raise_table_altered(const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"lockfence.leases\" is not as this library expects it"),
			errdetail_internal("%s", detail),
			errhint("Undo the change, or run ALTER EXTENSION lockfence UPDATE."));
}

/* Rows are read by position, and a misread lease could look ended. */
static bool
has_expected_columns(TupleDesc columns)
{
	bool expected = columns->natts == COLUMN_COUNT;

	for (Column column = 0; expected && column < COLUMN_COUNT; column++)
		expected = TupleDescAttr(columns, column)->atttypid == column_types[column];
	return expected;
}

static Relation
open_table(const Mailbox *mailbox, LOCKMODE mode)
{
	Relation table = table_open(mailbox->install.leases, mode);

	if (!has_expected_columns(RelationGetDescr(table)))
		raise_table_altered("It has other columns.");
	return table;
}

void
store_open(Store *store, const Mailbox *mailbox)
{
	*store = (Store){.table = open_table(mailbox, NoLock),
					 .snapshot = GetActiveSnapshot(),
					 .epoch = mailbox->epoch,
					 .earliest_end = NEVER};
	store->blocks = RelationGetNumberOfBlocks(store->table);
}

void
store_close(Store *store)
{
	table_close(store->table, NoLock);
}

void
store_decode(const Store *store, HeapTuple row, Lease *lease)
{
	Claim *claim = &lease->claim;
	Datum values[COLUMN_COUNT];
	bool nulls[COLUMN_COUNT];

	heap_deform_tuple(row, RelationGetDescr(store->table), values, nulls);
	lease->token = DatumGetInt64(values[COLUMN_TOKEN]);
	lease->acquired_at = DatumGetTimestampTz(values[COLUMN_ACQUIRED_AT]);
	lease->expires_at = DatumGetTimestampTz(values[COLUMN_EXPIRES_AT]);
	lease->last_ttl = DatumGetInt64(values[COLUMN_LAST_TTL]);
	lease->released = DatumGetBool(values[COLUMN_RELEASED]);
	claim->ttl = DatumGetInt64(values[COLUMN_TTL]);
	claim->session = nulls[COLUMN_SESSION] ? 0 : DatumGetInt64(values[COLUMN_SESSION]);
	claim->owner = DatumGetObjectId(values[COLUMN_OWNER]);
	claim->durable = DatumGetBool(values[COLUMN_DURABLE]);
	text_to_cstring_buffer(DatumGetTextPP(values[COLUMN_HOLDER]), claim->holder,
						   sizeof(claim->holder));
	claim->request_id[0] = '\0';
	if (!nulls[COLUMN_REQUEST_ID])
		text_to_cstring_buffer(DatumGetTextPP(values[COLUMN_REQUEST_ID]), claim->request_id,
							   sizeof(claim->request_id));

	if (DatumGetTimestampTz(values[COLUMN_EPOCH]) != store->epoch)
		lease->expires_at =
			lease_end_after_restart(lease->expires_at, lease->last_ttl, store->epoch);
}

int64
store_room_for(HeapTuple row)
{
	return (int64) (MAXALIGN(row->t_len) + sizeof(ItemIdData));
}

static bool
decode_if_named(const Store *store, HeapTuple row, const char *name, Lease *lease)
{
	bool isnull;
	const text *found =
		DatumGetTextPP(heap_getattr(row, COLUMN_NAME + 1, RelationGetDescr(store->table), &isnull));
	size_t length = strlen(name);

	if (VARSIZE_ANY_EXHDR(found) != length || memcmp(VARDATA_ANY(found), name, length) != 0)
		return false;
	store_decode(store, row, lease);
	return true;
}

static bool
read_at(const Store *store, const char *name, const RowAddress *address, Lease *lease)
{
	HeapTupleData row = {.t_self = address->tid};
	Buffer buffer;
	bool found;

	/* The table may have been rewritten or truncated, or the place used again. */
	if (address->file != compat_relation_file(store->table) ||
		ItemPointerGetBlockNumber(&address->tid) >= store->blocks ||
		!heap_fetch(store->table, store->snapshot, &row, &buffer, false))
		return false;
	found = decode_if_named(store, &row, name, lease);

	/* An index scan would have done this. It leaves room for the next version. */
	heap_page_prune_opt(store->table, buffer);
	ReleaseBuffer(buffer);
	return found;
}

static bool
read_by_index(const Store *store, const char *name, RowAddress *address, Lease *lease)
{
	Relation index = index_open(lf_relation_oid(LF_LEASES_INDEX), AccessShareLock);
	TupleTableSlot *slot = table_slot_create(store->table, NULL);
	IndexScanDesc scan = compat_index_beginscan(store->table, index, store->snapshot, 1);
	bool found = false;
	ScanKeyData key;

	ScanKeyInit(&key, 1, HTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(name));
	index_rescan(scan, &key, 1, NULL, 0);
	while (!found && index_getnext_slot(scan, ForwardScanDirection, slot))
		found = decode_if_named(store, ExecFetchSlotHeapTuple(slot, false, NULL), name, lease);
	if (found)
		*address = (RowAddress){.file = compat_relation_file(store->table), .tid = slot->tts_tid};

	index_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	index_close(index, AccessShareLock);
	return found;
}

bool
store_read(const Store *store, const char *name, RowAddress *address, Lease *lease)
{
	if (read_at(store, name, address, lease) || read_by_index(store, name, address, lease))
		return true;
	*address = (RowAddress){0};
	*lease = (Lease){.expires_at = LEASE_ENDED};
	return false;
}

bool
store_peek(const Mailbox *mailbox, const char *name, Lease *lease)
{
	Store store = {.table = open_table(mailbox, AccessShareLock), .epoch = mailbox->epoch};
	RowAddress address;
	bool found;

	store.snapshot = RegisterSnapshot(GetLatestSnapshot());
	found = read_by_index(&store, name, &address, lease);
	UnregisterSnapshot(store.snapshot);
	table_close(store.table, AccessShareLock);
	return found;
}

/* An administrator may have added an index to ours. */
static void
add_index_entries(const Store *store, HeapTuple row, const Datum *values, const bool *nulls)
{
	List *indexes = RelationGetIndexList(store->table);
	ListCell *cell;

	foreach(cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);
		IndexInfo *info = BuildIndexInfo(index);
		Datum keys[INDEX_MAX_KEYS];
		bool null_keys[INDEX_MAX_KEYS];

		if (info->ii_Expressions != NIL || info->ii_Predicate != NIL ||
			(info->ii_Am != HASH_AM_OID && info->ii_Am != BTREE_AM_OID))
			raise_table_altered("Only plain hash and B-tree indexes are maintained.");
		for (int i = 0; i < info->ii_NumIndexAttrs; i++)
		{
			keys[i] = values[info->ii_IndexAttrNumbers[i] - 1];
			null_keys[i] = nulls[info->ii_IndexAttrNumbers[i] - 1];
		}
		if (info->ii_ReadyForInserts)
			(void) index_insert(index, keys, null_keys, &row->t_self, store->table, UNIQUE_CHECK_NO,
								false, info);
		index_close(index, NoLock);
	}
}

void
store_write(Store *store, const char *name, RowAddress *address, const Lease *lease)
{
	const Claim *claim = &lease->claim;
	Datum values[COLUMN_COUNT] = {
		[COLUMN_EPOCH] = TimestampTzGetDatum(store->epoch),
		[COLUMN_TTL] = Int64GetDatum(claim->ttl),
		[COLUMN_LAST_TTL] = Int64GetDatum(lease->last_ttl),
		[COLUMN_SESSION] = Int64GetDatum(claim->session),
		[COLUMN_TOKEN] = Int64GetDatum(lease->token),
		[COLUMN_ACQUIRED_AT] = TimestampTzGetDatum(lease->acquired_at),
		[COLUMN_EXPIRES_AT] = TimestampTzGetDatum(lease->expires_at),
		[COLUMN_OWNER] = ObjectIdGetDatum(claim->owner),
		[COLUMN_RELEASED] = BoolGetDatum(lease->released),
		[COLUMN_DURABLE] = BoolGetDatum(claim->durable),
		[COLUMN_NAME] = CStringGetTextDatum(name),
		[COLUMN_HOLDER] = CStringGetTextDatum(claim->holder),
		[COLUMN_REQUEST_ID] = CStringGetTextDatum(claim->request_id),
	};
	bool nulls[COLUMN_COUNT] = {
		[COLUMN_SESSION] = claim->session == 0,
		[COLUMN_REQUEST_ID] = claim->request_id[0] == '\0',
	};
	HeapTuple row = heap_form_tuple(RelationGetDescr(store->table), values, nulls);

	if (OidIsValid(address->file))
	{
		compat_heap_update(store->table, &address->tid, row);
		store->dead += !HeapTupleIsHeapOnly(row);
	}
	else
	{
		simple_heap_insert(store->table, row);
		store->bytes_inserted += store_room_for(row);
	}
	if (!HeapTupleIsHeapOnly(row))
		add_index_entries(store, row, values, nulls);

	*address = (RowAddress){.file = compat_relation_file(store->table), .tid = row->t_self};
	store->earliest_end = Min(store->earliest_end, lease->expires_at);
}
