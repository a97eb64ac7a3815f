/*
 * faults.h
 *		What goes wrong during a run.
 */
#ifndef SIMULATOR_FAULTS_H
#define SIMULATOR_FAULTS_H

#include "access/xlogdefs.h"

#include "common/relations.h"
#include "test/simulator/world/scheduler.h"

typedef enum Fault
{
	FAULT_NONE,
	FAULT_CANCEL,
	FAULT_TERMINATE,
	FAULT_CLIENT_GONE,
	FAULT_KEEPER_ENDS,
	FAULT_KEEPER_ERROR,
	FAULT_NO_SLOT,
	FAULT_TABLE_LOCKED,
	FAULT_ROWS_LOCKED,
	FAULT_DISK_FULL,
	FAULT_INVALIDATION,
	FAULT_STANDBY_LOST,
	FAULT_CLOCK_STEP,
	FAULT_CRASH,
	FAULT_FAILOVER,
	FAULT_LAGGING_FAILOVER,
	FAULT_OLD_SNAPSHOT,
	FAULT_COUNT
} Fault;

/* What the faults have done to the server that runs now. */
typedef struct Server
{
	TimestampTz started_at;
	int64 wall_clock_error;
	bool has_read_clock;
	TimestampTz no_slot_until;
	TimestampTz locked_until[LF_RELATION_COUNT];
	int locked_name;
	TimestampTz name_locked_until;
	TimestampTz disk_full_until;
	uint64 invalidations;
} Server;

extern Server server;
extern bool server_is_up;
extern bool faults_are_on;
extern TimeLineID timeline;

extern void server_start(void);

/* Ends all of its processes at once, and loses the WAL after that position. */
extern void server_stop(XLogRecPtr kept);

extern void lock_table(LfRelation table, int64 duration);

/* The main function of the process that causes faults. */
extern void inject_faults(void);

/* Counts a step. If it returns true, that process is due at once. */
extern bool fault_is_due(void);

/* Returns once the last fault is over. */
extern void stop_faults(void);

#endif
