/*
 * counter.c
 *		Stands in for the token sequence, and for the SQL on the keeper's two small tables.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "commands/sequence.h"
#include "executor/spi.h"
#include "utils/fmgrprotos.h"

#include "test/simulator/world/arena.h"
#include "test/simulator/world/faults.h"
#include "lock/model/tables.h"
#include "test/simulator/standins/standins.h"

/* PostgreSQL logs so many values of a sequence ahead. */
#define LOGGED_AHEAD 32

PER_PROCESS uint64 SPI_processed;
PER_PROCESS SPITupleTable *SPI_tuptable;

/* A sequence changes at once, and no rollback takes that back. */
static void
log_sequence(int64 value)
{
	Change *change = arena_new(Change);

	*change = (Change){.kind = CHANGE_SEQUENCE, .number = value};
	transaction_write();
	wal_append(change)->visible_at = present;
	database.sequence_logged = value;
}

int64
nextval_internal(Oid relid, bool check_permissions)
{
	if (++database.sequence > database.sequence_logged)
		log_sequence(database.sequence + LOGGED_AHEAD);
	return database.sequence;
}

Datum
setval_oid(PG_FUNCTION_ARGS)
{
	database.sequence = PG_GETARG_INT64(1);
	log_sequence(database.sequence);
	PG_RETURN_INT64(database.sequence);
}

Datum
pg_sequence_last_value(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(database.sequence);
}

uint64
GetSystemIdentifier(void)
{
	return SYSTEM_IDENTIFIER;
}

TimeLineID
GetWALInsertionTimeLine(void)
{
	return timeline;
}

int
SPI_execute(const char *src, bool read_only, long tcount)
{
	const Change *written = transaction_find_change(CHANGE_ORIGIN);

	Assert(strstr(src, "SELECT") && strstr(src, "lockfence.origin"));
	SPI_processed = 1;
	SPI_tuptable = palloc0(sizeof(SPITupleTable));
	SPI_tuptable->vals = palloc(sizeof(HeapTuple));
	SPI_tuptable->vals[0] = (HeapTuple) (written != NULL ? &written->origin : &database.origin);
	return SPI_OK_SELECT;
}

Datum
SPI_getbinval(HeapTuple tuple, TupleDesc tupdesc, int fnumber, bool *isnull)
{
	*isnull = false;
	return Int64GetDatum(((const OriginRow *) tuple)->columns[fnumber - 1]);
}

int
SPI_execute_with_args(const char *src, int nargs, Oid *argtypes, Datum *Values, const char *Nulls,
					  bool read_only, long tcount)
{
	OriginRow *row = &transaction_add_change(CHANGE_ORIGIN, 0)->origin;

	Assert(strstr(src, "INSERT INTO lockfence.origin") && nargs == lengthof(row->columns));
	for (int i = 0; i < nargs; i++)
		row->columns[i] = DatumGetInt64(Values[i]);
	return SPI_OK_INSERT;
}

/* The origin's row is deleted only to be inserted again. */
uint64
table_run_sql(const char *sql)
{
	if (strstr(sql, "lockfence.standby_memory") && !strstr(sql, "SELECT"))
		(void) transaction_add_change(CHANGE_STANDBY_MEMORY, strstr(sql, "INSERT") != NULL);
	return database.remembers_standby;
}
