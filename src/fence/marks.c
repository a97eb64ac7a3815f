/*
 * marks.c
 *		The table of marks.
 *
 * It is read and written directly, so a writer needs no rights on it. Reads
 * avoid MVCC snapshots: a mark must be current at every isolation level, and
 * must not tie serializable transactions together with predicate locks.
 *
 * The table stays locked until the transaction ends, and the caller's snapshot
 * holds back pruning, so the position of a version that was read stays valid.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/multixact.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "common/indexes.h"
#include "common/relations.h"
#include "fence/bookmark.h"
#include "fence/marks.h"

enum
{
	COLUMN_TABLE = 1,
	COLUMN_HAS_KEY,
	COLUMN_KEY,
	COLUMN_TOKEN,
	COLUMN_COUNT = COLUMN_TOKEN
};

#define BOOKMARK_COUNT 32

/* Where base marks were last seen. Tables may share one. */
static Bookmark bookmarks[BOOKMARK_COUNT];

static bool
has_expected_columns(Relation marks)
{
	TupleDesc columns = RelationGetDescr(marks);

	return columns->natts == COLUMN_COUNT &&
		   TupleDescAttr(columns, COLUMN_TABLE - 1)->attlen == sizeof(Oid) &&
		   TupleDescAttr(columns, COLUMN_HAS_KEY - 1)->atttypid == BOOLOID &&
		   TupleDescAttr(columns, COLUMN_KEY - 1)->atttypid == TEXTOID &&
		   TupleDescAttr(columns, COLUMN_TOKEN - 1)->atttypid == INT8OID;
}

static void
refuse_altered(const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s.fence_marks\" has been altered", LF_SCHEMA),
			errdetail_internal("%s", detail),
			errhint("Undo the change, or restore a dump of the database, which leaves it out."));
}

static void
check_columns(Relation marks)
{
	if (!has_expected_columns(marks))
		refuse_altered("Its columns are not those that the extension created.");
}

static Relation
open_marks(void)
{
	Relation marks = table_open(lf_relation_oid(LF_MARKS), RowExclusiveLock);

	check_columns(marks);
	return marks;
}

/* Replaces the version at "old", or inserts the row if that is NULL. */
static void
store_row(Relation marks, ItemPointer old, HeapTuple row)
{
	List *indexes = lf_open_indexes(marks);

	if (old == NULL)
		simple_heap_insert(marks, row);
	else
		compat_heap_update(marks, old, row);
	lf_index_row(indexes, marks, row);
	lf_close_indexes(indexes);
}

#ifdef USE_ASSERT_CHECKING
static bool
is_locked_against_writers(Oid table)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, table);
	return compat_lock_held_by_me(&tag, ShareRowExclusiveLock) ||
		   compat_lock_held_by_me(&tag, AccessExclusiveLock);
}
#endif

static Oid
primary_key(Relation marks)
{
	if (!marks->rd_indexvalid)
		list_free(RelationGetIndexList(marks));
	if (!OidIsValid(marks->rd_pkindex))
		refuse_altered("It has no primary key.");
	return marks->rd_pkindex;
}

/* Scans the marks that match "id" in the columns up to "last_column". */
static SysScanDesc
begin_scan(Relation marks, MarkId id, int last_column, Snapshot snapshot)
{
	ScanKeyData keys[COLUMN_KEY];

	ScanKeyInit(&keys[0], COLUMN_TABLE, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(id.table));
	ScanKeyInit(&keys[1], COLUMN_HAS_KEY, BTEqualStrategyNumber, F_BOOLEQ,
				BoolGetDatum(id.key != NULL));
	if (last_column == COLUMN_KEY)
		ScanKeyInit(&keys[2], COLUMN_KEY, BTEqualStrategyNumber, F_TEXTEQ,
					CStringGetTextDatum(id.key));
	return systable_beginscan(marks, primary_key(marks), true, snapshot, last_column, keys);
}

static Datum
value_of(Relation marks, HeapTuple row, int column)
{
	bool is_null;

	return heap_getattr(row, column, RelationGetDescr(marks), &is_null);
}

static int64
token_of(Relation marks, HeapTuple row)
{
	return DatumGetInt64(value_of(marks, row, COLUMN_TOKEN));
}

static bool
is_locked_by_me(const HeapTupleHeaderData *header)
{
	TransactionId locker = HeapTupleHeaderGetRawXmax(header);
	MultiXactMember *members;
	int count;

	if ((header->t_infomask & HEAP_XMAX_INVALID) != 0 ||
		!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return false;
	if ((header->t_infomask & HEAP_XMAX_IS_MULTI) == 0)
		return TransactionIdIsCurrentTransactionId(locker);

	count = GetMultiXactIdMembers(locker, &members, false,
								  HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask));
	for (int i = 0; i < count; i++)
	{
		if (TransactionIdIsCurrentTransactionId(members[i].xid))
			return true;
	}
	return false;
}

static Bookmark *
bookmark_of(Oid table)
{
	return &bookmarks[table % BOOKMARK_COUNT];
}

static void
describe_version(Mark *mark, Relation marks, HeapTuple row, Buffer buffer)
{
	HeapTupleHeaderData header;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	memcpy(&header, row->t_data, SizeofHeapTupleHeader);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

	mark->exists = true;
	mark->token = token_of(marks, row);
	mark->version = row->t_self;
	if (mark->id.key == NULL)
		*bookmark_of(mark->id.table) = (Bookmark){.tid = row->t_self, .buffer = buffer};
	mark->written_by_me = TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(&header));
	mark->created_by_me = mark->written_by_me && (header.t_infomask & HEAP_UPDATED) == 0;
	mark->locked_by_me = is_locked_by_me(&header);
}

static void
read_by_index(Mark *mark, Relation marks, Snapshot snapshot)
{
	SysScanDesc scan =
		begin_scan(marks, mark->id, mark->id.key == NULL ? COLUMN_HAS_KEY : COLUMN_KEY, snapshot);
	HeapTuple row = systable_getnext(scan);

	*mark = (Mark){.id = mark->id};
	if (HeapTupleIsValid(row))
		describe_version(mark, marks, row, ((BufferHeapTupleTableSlot *) scan->slot)->buffer);
	systable_endscan(scan);
}

/* A mark has one current version, so if that is still there, the index would find the same. */
static bool
read_by_bookmark(Mark *mark, Relation marks)
{
	Bookmark bookmark = *bookmark_of(mark->id.table);
	HeapTupleData row;
	bool found;

	if (mark->id.key != NULL || !lf_follow_bookmark(marks, bookmark, SnapshotSelf, &row))
		return false;

	found = DatumGetObjectId(value_of(marks, &row, COLUMN_TABLE)) == mark->id.table &&
			!DatumGetBool(value_of(marks, &row, COLUMN_HAS_KEY));
	if (found)
	{
		*mark = (Mark){.id = mark->id};
		describe_version(mark, marks, &row, bookmark.buffer);
	}
	ReleaseBuffer(bookmark.buffer);
	return found;
}

void
lf_mark_read(Mark *mark)
{
	Relation marks = open_marks();

	if (!read_by_bookmark(mark, marks))
		read_by_index(mark, marks, SnapshotSelf);

	/* That read can pass between two versions as an update commits. An MVCC read cannot. */
	if (!mark->exists && mark->id.key == NULL)
	{
		Snapshot latest = RegisterSnapshot(GetLatestSnapshot());

		read_by_index(mark, marks, latest);
		UnregisterSnapshot(latest);
	}
	table_close(marks, NoLock);
}

void
lf_mark_peek(Mark *mark)
{
	SnapshotData dirty = {.snapshot_type = SNAPSHOT_DIRTY};
	Relation marks = open_marks();

	read_by_index(mark, marks, &dirty);
	table_close(marks, NoLock);
	if (mark->exists)
		mark->writer = TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax;
}

Mark
lf_read_floor(Oid table)
{
	Mark floor = {.id.table = table};

	lf_mark_read(&floor);
	return floor;
}

Mark
lf_mark_in_row(Relation marks, HeapTuple row)
{
	Mark mark = {0};

	/* A BEFORE trigger sees a row before the NOT NULL constraints do. */
	check_columns(marks);
	if (HeapTupleHasNulls(row))
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("a row of table \"%s.fence_marks\" must not contain nulls", LF_SCHEMA));
	mark.id.table = DatumGetObjectId(value_of(marks, row, COLUMN_TABLE));
	if (DatumGetBool(value_of(marks, row, COLUMN_HAS_KEY)))
		mark.id.key = TextDatumGetCString(value_of(marks, row, COLUMN_KEY));
	mark.token = token_of(marks, row);
	return mark;
}

static SysScanDesc
begin_scan_of_keys(Relation marks, Oid table)
{
	return begin_scan(marks, (MarkId){.table = table, .key = ""}, COLUMN_HAS_KEY, SnapshotSelf);
}

int64
lf_highest_key_mark(Oid table, int64 limit)
{
	Relation marks = open_marks();
	SysScanDesc scan = begin_scan_of_keys(marks, table);
	HeapTuple row;
	int64 highest = 0;

	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		int64 token = token_of(marks, row);

		CHECK_FOR_INTERRUPTS();
		if (token < limit)
			highest = Max(highest, token);
	}
	systable_endscan(scan);
	table_close(marks, NoLock);
	return highest;
}

bool
lf_mark_lock(const Mark *mark, LockTupleMode mode, LockWaitPolicy wait)
{
	Relation marks = open_marks();
	TupleTableSlot *slot = table_slot_create(marks, NULL);
	ItemPointerData version = mark->version;
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(marks, &version, SnapshotSelf, slot,
										GetCurrentCommandId(true), mode, wait, 0, &failure);

	ExecDropSingleTupleTableSlot(slot);
	table_close(marks, NoLock);
	if (result != TM_Ok && result != TM_Updated && result != TM_Deleted && result != TM_WouldBlock)
		elog(ERROR, "unexpected result %d from locking a mark", (int) result);
	return result == TM_Ok;
}

void
lf_mark_write(Mark *mark, int64 token)
{
	Relation marks = open_marks();
	Datum values[COLUMN_COUNT] = {
		ObjectIdGetDatum(mark->id.table),
		BoolGetDatum(mark->id.key != NULL),
		CStringGetTextDatum(mark->id.key == NULL ? "" : mark->id.key),
		Int64GetDatum(token),
	};
	bool nulls[COLUMN_COUNT] = {false};
	HeapTuple row = heap_form_tuple(RelationGetDescr(marks), values, nulls);

	store_row(marks, mark->exists ? &mark->version : NULL, row);
	table_close(marks, NoLock);

	/* The same statement may write this mark again. */
	CommandCounterIncrement();
	*mark = (Mark){.id = mark->id,
				   .exists = true,
				   .token = token,
				   .version = row->t_self,
				   .written_by_me = true};
}

int64
lf_marks_delete_covered(Oid table, int64 token)
{
	Relation marks = open_marks();
	SysScanDesc scan = begin_scan_of_keys(marks, table);
	HeapTuple row;
	int64 count = 0;

	Assert(lf_read_floor(table).token >= token);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		TM_FailureData failure;

		CHECK_FOR_INTERRUPTS();
		if (token_of(marks, row) <= token &&
			table_tuple_delete(marks, &row->t_self, GetCurrentCommandId(true), SnapshotSelf,
							   InvalidSnapshot, false, &failure, false) == TM_Ok)
			count++;
	}
	systable_endscan(scan);
	table_close(marks, NoLock);
	CommandCounterIncrement();
	return count;
}

Tuplestorestate *
lf_marks_save(void)
{
	Relation marks = open_marks();
	SysScanDesc scan = systable_beginscan(marks, InvalidOid, false, SnapshotSelf, 0, NULL);
	MemoryContext caller_context = MemoryContextSwitchTo(TopTransactionContext);
	Tuplestorestate *saved = tuplestore_begin_heap(false, false, work_mem);
	HeapTuple row;

	MemoryContextSwitchTo(caller_context);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		CHECK_FOR_INTERRUPTS();
		tuplestore_puttuple(saved, row);
	}
	systable_endscan(scan);
	table_close(marks, NoLock);
	return saved;
}

void
lf_marks_put_back(Tuplestorestate *saved)
{
	Relation marks = open_marks();
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(marks), &TTSOpsMinimalTuple);
	MemoryContext row_memory =
		AllocSetContextCreate(CurrentMemoryContext, "lockfence row", ALLOCSET_DEFAULT_SIZES);

	while (tuplestore_gettupleslot(saved, true, false, slot))
	{
		MemoryContext caller_context = MemoryContextSwitchTo(row_memory);

		CHECK_FOR_INTERRUPTS();
		store_row(marks, NULL, ExecCopySlotHeapTuple(slot));
		MemoryContextSwitchTo(caller_context);
		MemoryContextReset(row_memory);
	}
	MemoryContextDelete(row_memory);
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(saved);
	table_close(marks, NoLock);
	CommandCounterIncrement();
}

/* Returns the highest of the deleted marks, or -1 if there was none. */
static int64
delete_matching(MarkId id, int last_column)
{
	Relation marks = open_marks();
	SysScanDesc scan = begin_scan(marks, id, last_column, SnapshotSelf);
	HeapTuple row;
	int64 highest = -1;

	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		int64 token = token_of(marks, row);

		CHECK_FOR_INTERRUPTS();
		highest = Max(highest, token);
		Assert(is_locked_against_writers(id.table));
		simple_heap_delete(marks, &row->t_self);
	}
	systable_endscan(scan);
	table_close(marks, NoLock);
	CommandCounterIncrement();
	return highest;
}

bool
lf_marks_delete(Oid table)
{
	return delete_matching((MarkId){.table = table}, COLUMN_TABLE) >= 0;
}

/* Replaces the marks of all keys by a base mark that is as high as any of them. */
void
lf_marks_merge_keys(Oid table)
{
	int64 highest = delete_matching((MarkId){.table = table, .key = ""}, COLUMN_HAS_KEY);
	Mark base = lf_read_floor(table);

	if (highest > base.token)
		lf_mark_write(&base, highest);
}

void
lf_marks_lower(Oid table, int64 token)
{
	Relation marks = open_marks();
	SysScanDesc scan = begin_scan(marks, (MarkId){.table = table}, COLUMN_TABLE, SnapshotSelf);
	int column = COLUMN_TOKEN;
	Datum value = Int64GetDatum(token);
	bool is_null = false;
	HeapTuple row;

	Assert(is_locked_against_writers(table));
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		HeapTuple lowered;

		CHECK_FOR_INTERRUPTS();
		if (token_of(marks, row) <= token)
			continue;
		lowered =
			heap_modify_tuple_by_cols(row, RelationGetDescr(marks), 1, &column, &value, &is_null);
		store_row(marks, &row->t_self, lowered);
		heap_freetuple(lowered);
	}
	systable_endscan(scan);
	table_close(marks, NoLock);
	CommandCounterIncrement();
}
