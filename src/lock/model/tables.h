/*
 * tables.h
 *		What the modules share that read and write our tables below the executor.
 */
#ifndef LOCKFENCE_TABLES_H
#define LOCKFENCE_TABLES_H

#include "access/htup.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"

#include "common/relations.h"

/* In a list of column types: regrole or role_ref. */
#define ANY_ROLE_TYPE InvalidOid

/* Rows are read by position, so this raises 55000 unless the columns have just these types. */
extern void table_check_columns(Relation table, const Oid *types, int count);
extern Relation table_open_checked(LfRelation relation, LOCKMODE mode, const Oid *types, int count);

/* False if another transaction has changed the row, or has locked it and "wait" is false. */
extern bool table_try_delete(Relation table, ItemPointer row, bool wait);

/* For the few statements that go through the executor. Returns how many rows it has met. */
extern uint64 table_run_sql(const char *sql);

#endif
