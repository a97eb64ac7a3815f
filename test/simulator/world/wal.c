/*
 * wal.c
 *		The write-ahead log, and the standbys that receive it.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "test/simulator/report.h"
#include "test/simulator/standins/standins.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"
#include "test/simulator/world/wal.h"

#define MAX_RECORDS 100000
#define WAL_WRITER_DELAY MILLISECONDS(200)

/* As a common symbol, it is not among the variables that are copied for each run. */
WalRecord wal_records[MAX_RECORDS] __attribute__((common));

Standby standbys[MAX_STANDBYS];

static XLogRecPtr end;
static XLogRecPtr flushed;
static int standbys_started;

XLogRecPtr
wal_end(void)
{
	return end;
}

XLogRecPtr
wal_flushed(void)
{
	return flushed;
}

/* The furthest position that enough of the standbys have. */
static XLogRecPtr
on_quorum(XLogRecPtr first, XLogRecPtr second)
{
	return shape.synchronous_standbys == 2 ? Min(first, second) : Max(first, second);
}

XLogRecPtr
wal_safe(void)
{
	return shape.standbys == 0 ? flushed : on_quorum(standbys[0].flushed, standbys[1].flushed);
}

WalRecord *
wal_record(XLogRecPtr position)
{
	return &wal_records[position];
}

WalRecord *
wal_append(struct Change *changes)
{
	check(++end < MAX_RECORDS, LIVENESS, "the WAL grows without end");
	wal_records[end] = (WalRecord){.position = end, .written_at = present, .changes = changes};
	wake(&end);
	return &wal_records[end];
}

static void
flush_to(XLogRecPtr position)
{
	flushed = Max(flushed, position);
	wake(&flushed);
}

void
XLogFlush(XLogRecPtr RecPtr)
{
	XLogRecPtr target = end;

	if (RecPtr <= flushed)
		return;
	step();
	sleep_for(spread(1, shape.longest_flush));
	flush_to(target);
	step();
}

static void
write_in_background(void)
{
	for (;;)
	{
		while (flushed == end)
			sleep_on(&end, NEVER);
		sleep_for(between(1, WAL_WRITER_DELAY));
		flush_to(end);
	}
}

void
wal_await_standbys(XLogRecPtr position)
{
	while (shape.standbys > 0 && me->signals == 0 &&
		   on_quorum(standbys[0].reported, standbys[1].reported) < position)
		sleep_interruptibly(standbys, NEVER);
}

/* Whatever was on its way to or from the standby when it was lost arrives when it is back. */
static void
travel(Standby *standby)
{
	sleep_for(shape.standby_lag + spread(1, shape.longest_flush));
	while (present < standby->lost_until)
		sleep_on(NULL, standby->lost_until);
}

static void
replicate(void)
{
	Standby *standby = &standbys[standbys_started++];

	for (;;)
	{
		TimestampTz server_started_at = server.started_at;
		XLogRecPtr sent = flushed;

		if (!server_is_up || (standby->reported == sent && standby->lost_until == 0))
		{
			sleep_on(&flushed, NEVER);
			continue;
		}
		travel(standby);
		if (!server_is_up || server.started_at != server_started_at)
			continue;
		standby->flushed = sent;
		if (wal_safe() == sent)
			trace("the quorum has commit %d", (int) sent);
		travel(standby);
		if (!server_is_up || server.started_at != server_started_at)
			continue;
		if (standby->lost_until != 0 && !standby->is_frozen)
			standby->connected_at = present;
		*standby =
			(Standby){.flushed = sent, .reported = sent, .connected_at = standby->connected_at};
		standbys_changed();
	}
}

void
standbys_changed(void)
{
	replication_update(on_quorum(standbys[0].reported, standbys[1].reported));
	wake(standbys);
	for (int i = 0; i < shape.standbys; i++)
	{
		if (standbys[i].lost_until != 0)
			wake(&flushed);
	}
}

void
standbys_connect(void)
{
	for (int i = 0; i < shape.standbys; i++)
	{
		standbys[i].reported = InvalidXLogRecPtr;
		standbys[i].connected_at = present;
		standbys[i].is_frozen = false; /* no connection outlives the server */
		standbys[i].is_unlisted &= database.remembers_standby;
	}
	replication_start();
	standbys_changed();
	wake(&flushed);
}

void
wal_cut(XLogRecPtr kept)
{
	end = flushed = kept;
	for (int i = 0; i < shape.standbys; i++)
		standbys[i].flushed = Min(standbys[i].flushed, kept);
}

void
wal_start(void)
{
	(void) spawn(PROCESS_OUTSIDE, "writer", write_in_background);
	for (int i = 0; i < shape.standbys; i++)
		(void) spawn(PROCESS_OUTSIDE, "standby", replicate);
}
