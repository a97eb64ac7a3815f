/*
 * journal.h
 *		The tables to which the keeper appends, and whose oldest rows it removes.
 */
#ifndef LOCKFENCE_JOURNAL_H
#define LOCKFENCE_JOURNAL_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "common/relations.h"

/* Rows are numbered in the order of their writing, in this column. */
#define JOURNAL_NUMBER_COLUMN 1

typedef struct JournalTable
{
	LfRelation table;
	LfRelation number_index;
	const Oid *column_types;
	int columns;

	int64 last_number;
	uint64 version; /* of the table, when that was read */
} JournalTable;

/* A table that is open for appending. All zero while it is closed. */
typedef struct Journal
{
	Relation table;
	List *indexes;
	int appended;
} Journal;

/* For the keeper, which has locked the table. The first append opens it, and each sets the number.
 */
extern void journal_append(Journal *journal, JournalTable *table, Datum *values, bool *nulls);
extern void journal_close(Journal *journal);
extern int64 journal_last_number(JournalTable *table);

#endif
