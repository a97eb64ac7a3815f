/*
 * origin.c
 *		The record of where and when the token counter was last seen.
 *
 * The table lockfence.origin has one row. A restore adds the dump's row to it,
 * which has no counter if the dump is older than version 2.0.0.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/timestamp.h"

#include "lock/keeper/origin.h"
#include "lock/model/tables.h"

typedef enum Column
{
	COLUMN_CLUSTER = 1,
	COLUMN_TIMELINE,
	COLUMN_COUNTER,
	COLUMN_RECORDED_AT
} Column;

/* A timestamptz is read like a bigint. */
static int64
value_at(uint64 row, Column column, int64 if_null)
{
	bool isnull;
	Datum value = SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column, &isnull);

	return isnull ? if_null : DatumGetInt64(value);
}

/*
 * One leap for a restore or pg_upgrade, and one for each timeline on top: a
 * deposed primary that owes the former too must stay below its successor.
 */
static int64
count_leaps(void)
{
	int64 timeline = GetWALInsertionTimeLine();
	int64 recorded = 0;
	int64 leaps;

	for (uint64 row = 0; row < SPI_processed; row++)
	{
		int64 row_timeline = value_at(row, COLUMN_TIMELINE, 0);

		if (value_at(row, COLUMN_CLUSTER, 0) == (int64) GetSystemIdentifier() &&
			(recorded == 0 || row_timeline < recorded))
			recorded = row_timeline;
	}

	leaps = SPI_processed != 1 || recorded == 0;
	recorded = Max(recorded, 1);
	return timeline == recorded ? leaps : leaps + Max(1, timeline - recorded);
}

Origin
origin_read(TimestampTz now)
{
	Origin highest = {.recorded_at = now};

	SPI_connect();
	if (SPI_execute(
			"SELECT system_identifier, timeline, counter, recorded_at FROM lockfence.origin", false,
			0) != SPI_OK_SELECT)
		elog(ERROR, "could not read the record of the token counter");
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		Origin origin = {.counter = value_at(row, COLUMN_COUNTER, 0),
						 .recorded_at = value_at(row, COLUMN_RECORDED_AT, now)};

		if (origin_projection(origin, now) >= origin_projection(highest, now))
			highest = origin;
	}
	highest.leaps_owed = count_leaps();
	SPI_finish();
	return highest;
}

Origin
origin_write(int64 counter, TimestampTz now)
{
	Oid types[] = {INT8OID, INT8OID, INT8OID, TIMESTAMPTZOID};
	Datum values[] = {Int64GetDatum((int64) GetSystemIdentifier()),
					  Int64GetDatum(GetWALInsertionTimeLine()), Int64GetDatum(counter),
					  TimestampTzGetDatum(now)};

	(void) table_run_sql("DELETE FROM lockfence.origin");
	SPI_connect();
	if (SPI_execute_with_args("INSERT INTO lockfence.origin VALUES ($1, $2, $3, $4)",
							  lengthof(types), types, values, NULL, false, 0) != SPI_OK_INSERT)
		elog(ERROR, "could not record the token counter");
	SPI_finish();
	return (Origin){.counter = counter, .recorded_at = now};
}
