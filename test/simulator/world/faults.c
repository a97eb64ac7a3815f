/*
 * faults.c
 *		What goes wrong during a run.
 *
 * A fault strikes after a random number of steps, so that it can fall between
 * any two, or after a random time, so that it can also find everyone asleep.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/standins/standins.h"
#include "test/simulator/world/database.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"
#include "test/simulator/world/wal.h"

Server server;
bool server_is_up;
bool faults_are_on = true;
TimeLineID timeline = 1;

static Process *injector;
static int steps_to_fault;
static TimestampTz faults_last_until;
static bool has_restarted;

void
server_start(void)
{
	trace("the server starts");
	server = (Server){.started_at = present};
	server_is_up = true;
	PgStartTime = has_restarted ? present : present - SECONDS(10);
	shared_memory_start();
	standbys_connect();
	note_keeper_absent();
	wake(&sessions_changed);
}

void
server_stop(XLogRecPtr kept)
{
	trace("the server stops, and keeps its WAL up to %d of %d", (int) kept, (int) wal_end());
	server_is_up = false;
	has_restarted = true;
	foreach_process(process)
	{
		if (process->kind == PROCESS_BACKEND)
			statement_fails(process->session);
		if (process->kind != PROCESS_OUTSIDE)
			remove_process(process);
	}
	wal_cut(kept);
	database_recover();
}

static TimestampTz
trouble_for(Trouble trouble, int64 duration, const char *what)
{
	trace("%s for %.3f s", what, (double) duration / USECS_PER_SEC);
	note_trouble(trouble, present, present + duration);
	faults_last_until = Max(faults_last_until, present + duration);
	return present + duration;
}

static void
restart(XLogRecPtr at_least, XLogRecPtr at_most, int64 downtime)
{
	server_stop(one_in(2) ? at_least : (XLogRecPtr) between((int64) at_least, (int64) at_most));
	sleep_on(NULL, trouble_for(TROUBLE_RESTART, downtime, "it is down"));
	server_start();
}

/* A copy that is older than a failover or another restore would need advance_tokens. */
static XLogRecPtr
oldest_copy(void)
{
	return Min(database.origin_written, wal_safe());
}

static void
signal_one(ProcessKind kind, Signal signal, const char *what)
{
	int count = count_processes(kind);
	int chosen = count > 0 ? below(count) : -1;

	foreach_process(process)
	{
		if (process->kind == kind && chosen-- == 0)
		{
			trace("%s %s", what, process->label);
			send_signal(process, signal);
		}
	}
}

/* A batch that is under way goes on, so the outage may begin later. */
void
lock_table(LfRelation table, int64 duration)
{
	if (faults_are_on && server.locked_until[table] <= present)
		server.locked_until[table] = trouble_for(
			TROUBLE_OTHER, duration, table == LF_RUNS ? "locks the runs" : "locks the leases");
}

static void
lose_standby(int64 duration)
{
	Standby *standby = &standbys[below(shape.standbys)];

	if (standby->lost_until > present)
		return;
	standby->lost_until = trouble_for(TROUBLE_OTHER, duration, "a standby is lost");
	standby->is_frozen = one_in(2);
	if (shape.standbys == 1)
		note_trouble(TROUBLE_OUTAGE, present, present + duration);

	/* A failover manager does this when it has no standby left. */
	if (shape.standbys == 1 && database.remembers_standby && one_in(4))
		standby->is_unlisted = true;
	standbys_changed();
}

static void
strike(Fault fault, int64 duration)
{
	switch (fault)
	{
		case FAULT_CANCEL:
			signal_one(PROCESS_BACKEND, SIGNAL_CANCEL, "cancels");
			break;
		case FAULT_TERMINATE:
			signal_one(PROCESS_BACKEND, SIGNAL_TERMINATE, "terminates");
			break;
		case FAULT_CLIENT_GONE:
			signal_one(PROCESS_BACKEND, SIGNAL_CLIENT_GONE, "kills the client of");
			break;
		case FAULT_KEEPER_ENDS:
			signal_one(PROCESS_KEEPER, one_in(4) ? SIGNAL_CANCEL : SIGNAL_TERMINATE, "ends");
			break;
		case FAULT_KEEPER_ERROR:
			signal_one(PROCESS_KEEPER, SIGNAL_TABLE_ERROR, "prepares an error for");
			break;
		case FAULT_NO_SLOT:
			server.no_slot_until = trouble_for(TROUBLE_OTHER, duration, "takes all worker slots");
			break;
		case FAULT_TABLE_LOCKED:
			lock_table(one_in(3) ? LF_RUNS : LF_LEASES, duration);
			break;
		case FAULT_ROWS_LOCKED:
			server.locked_name = below(shape.names);
			trace("chooses n%d", server.locked_name);
			server.name_locked_until = trouble_for(TROUBLE_OTHER, duration, "locks its rows");
			break;
		case FAULT_DISK_FULL:
			server.disk_full_until = trouble_for(TROUBLE_OTHER, duration, "fills the disk");
			break;
		case FAULT_INVALIDATION:
			trace("invalidates the tables");
			server.invalidations++;
			break;
		case FAULT_STANDBY_LOST:
			if (shape.standbys > 0)
				lose_standby(duration);
			break;
		case FAULT_CLOCK_STEP:
			trace("sets the clock");
			if (server.has_read_clock)
				server.wall_clock_error = spread(1000, SECONDS(10000)) * (one_in(2) ? 1 : -1);
			break;
		case FAULT_CRASH:
			restart(wal_flushed(), wal_end(), duration);
			break;
		case FAULT_FAILOVER:
			timeline++;
			restart(wal_safe(), wal_flushed(), duration);
			break;
		case FAULT_LAGGING_FAILOVER:
			timeline++;
			restart(oldest_copy(), wal_safe(), duration);
			server.wall_clock_error = one_in(2) ? 0 : -spread(SECONDS(1), SECONDS(1000));
			break;
		case FAULT_OLD_SNAPSHOT:
			restart(oldest_copy(), wal_safe(), duration);
			break;
		default:
			break;
	}
}

void
inject_faults(void)
{
	injector = me;
	for (;;)
	{
		Fault fault = weighted(shape.faults, FAULT_COUNT);

		steps_to_fault = (int) between(1, shape.most_steps_between_faults);
		sleep_for(between(1, 4 * shape.longest_ttl));
		steps_to_fault = 0;
		if (!faults_are_on)
			return;
		strike(fault,
			   one_in(2) ? spread(100, shape.longest_fault) : between(1, shape.longest_fault));
	}
}

bool
fault_is_due(void)
{
	if (steps_to_fault == 0 || --steps_to_fault > 0)
		return false;
	injector->wake_at = present;
	return true;
}

void
stop_faults(void)
{
	faults_are_on = false;
	sleep_on(NULL, faults_last_until + 1);
}
