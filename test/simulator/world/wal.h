/*
 * wal.h
 *		The write-ahead log, and the standbys that receive it.
 */
#ifndef SIMULATOR_WAL_H
#define SIMULATOR_WAL_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

#define MAX_STANDBYS 2

/* A position counts records, from 1. */
typedef struct WalRecord
{
	XLogRecPtr position;
	TimestampTz written_at;
	TimestampTz visible_at; /* 0 until then */
	int long_batches_before;
	struct Change *changes;
} WalRecord;

typedef struct Standby
{
	XLogRecPtr flushed;
	XLogRecPtr reported;
	TimestampTz connected_at;
	TimestampTz lost_until;
	bool is_frozen;	  /* while it is lost, it seems to be connected */
	bool is_unlisted; /* while it is lost, synchronous_standby_names is empty */
} Standby;

extern Standby standbys[MAX_STANDBYS];

extern void wal_start(void);
extern WalRecord *wal_append(struct Change *changes);
extern WalRecord *wal_record(XLogRecPtr position);
extern void wal_cut(XLogRecPtr kept);

extern XLogRecPtr wal_end(void);
extern XLogRecPtr wal_flushed(void);

/* No crash and no sound failover loses what comes up to here. */
extern XLogRecPtr wal_safe(void);

/* Waits as a synchronous commit does, which a signal cuts short. */
extern void wal_await_standbys(XLogRecPtr position);

extern void standbys_connect(void);
extern void standbys_changed(void);

#endif
