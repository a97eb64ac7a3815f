/*
 * standins.h
 *		What the stand-ins offer beyond the functions that they replace.
 */
#ifndef SIMULATOR_STANDINS_H
#define SIMULATOR_STANDINS_H

#include "access/xlogdefs.h"
#include "utils/array.h"

#include "test/simulator/clients/clients.h"
#include "test/simulator/world/database.h"
#include "test/simulator/world/scheduler.h"

/* processes.c */
extern void backend_start(void);
extern int simulated_kill(pid_t pid, int signal);
extern int simulated_clock_gettime(clockid_t clock, struct timespec *time);

/* errors.c */
extern ErrorData latest_error;

/* memory.c */
extern void memory_start(void);

/* shared_memory.c */
extern void shared_memory_start(void);
extern int shared_blocks_in_use(void);

/* replication.c */
extern void replication_start(void);
extern void replication_update(XLogRecPtr confirmed);
extern void replication_leave_queue(PGPROC *waiter);

/* transactions.c. A transaction's changes take effect when it commits. */
extern Change *transaction_add_change(ChangeKind kind, int64 number);
extern const Change *transaction_find_change(ChangeKind kind); /* the latest of that kind */
extern void transaction_write(void);

/* tables.c */
extern void tables_end_transaction(void);

/* datums.c. The rows that the latest SQL function has returned. */
#define MAX_RESULT_ROWS MAX_NAMES /* the rest are padding */
#define MAX_COLUMNS 8

typedef struct ResultRow
{
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
} ResultRow;

typedef struct ResultSet
{
	int columns;
	int count;
	ResultRow rows[MAX_RESULT_ROWS];
} ResultSet;

extern ResultSet *result_set;

/* Its elements are Datums, whatever their type. */
extern ArrayType *make_array(int length);

/* settings.c */
extern int64 session_grace;

#endif
