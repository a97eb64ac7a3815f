/*
 * journal.c
 *		The tables to which the keeper appends, and whose oldest rows it removes.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "common/indexes.h"
#include "lock/model/journal.h"
#include "lock/model/tables.h"

static Relation
open_table(const JournalTable *table)
{
	return table_open_checked(table->table, NoLock, table->column_types, table->columns);
}

static int64
read_last_number(const JournalTable *which)
{
	Relation table = open_table(which);
	Relation index = index_open(lf_relation_oid(which->number_index), AccessShareLock);

	/* Dead rows too: numbers must not start again when the table has been emptied. */
	SysScanDesc scan = systable_beginscan_ordered(table, index, SnapshotAny, 0, NULL);
	HeapTuple row = systable_getnext_ordered(scan, BackwardScanDirection);
	int64 number = 0;
	bool isnull;

	if (row != NULL)
		number = DatumGetInt64(
			heap_getattr(row, JOURNAL_NUMBER_COLUMN, RelationGetDescr(table), &isnull));
	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	table_close(table, NoLock);
	return number;
}

int64
journal_last_number(JournalTable *table)
{
	uint64 version = lf_relation_version(table->table);

	if (version != table->version)
		table->last_number = Max(table->last_number, read_last_number(table));
	table->version = version;
	return table->last_number;
}

void
journal_append(Journal *journal, JournalTable *table, Datum *values, bool *nulls)
{
	int64 number = journal_last_number(table) + 1;
	HeapTuple row;

	if (journal->table == NULL)
	{
		journal->table = open_table(table);
		journal->indexes = lf_open_indexes(journal->table);
	}
	values[JOURNAL_NUMBER_COLUMN - 1] = Int64GetDatum(number);
	row = heap_form_tuple(RelationGetDescr(journal->table), values, nulls);
	simple_heap_insert(journal->table, row);
	lf_index_row(journal->indexes, journal->table, row);
	heap_freetuple(row);
	table->last_number = number;
	journal->appended++;
}

void
journal_close(Journal *journal)
{
	if (journal->table == NULL)
		return;
	lf_close_indexes(journal->indexes);
	table_close(journal->table, NoLock);
	*journal = (Journal){0};
}
