/*
 * indexes.h
 *		Index entries for rows that are written below the executor.
 */
#ifndef LOCKFENCE_INDEXES_H
#define LOCKFENCE_INDEXES_H

#include "access/htup.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

/*
 * All of a table's indexes, since an administrator may have added to ours.
 * Raises 55000 for one that lf_index_row could not maintain.
 */
extern List *lf_open_indexes(Relation table);
extern void lf_close_indexes(List *indexes);

/* For a row that was just inserted or updated. Raises 23505 where a unique index has its key. */
extern void lf_index_row(const List *indexes, Relation table, HeapTuple row);

/* The same, but returns false if another row may have the key. The caller must then delete this
 * one. */
extern bool lf_index_row_without_waiting(const List *indexes, Relation table, HeapTuple row);

#endif
