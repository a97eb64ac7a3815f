/* What lockfence run reads in the view of grants. */
#include "cli/run/grants.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/common/duration.h"

#define MINUTE INT64_C(60000)
#define HOUR (60 * MINUTE)

static const char grace_of_grant[] =
	"SELECT (extract(epoch FROM grace) * 1000)::bigint || 'ms' FROM lockfence.grants"
	" WHERE name = $1 AND token = $2";

/*
 * The busy lock of a set is named only in the message, $2.  The detail, $3, names
 * no holder if a queue is in the way, and a lock that is kept back has no grant.
 */
static const char newest_holder[] =
	"SELECT holder, holders, to_char(acquired_at AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"'),"
	" greatest(extract(epoch FROM clock_timestamp() - acquired_at) * 1000, 0)::bigint"
	" FROM lockfence.locks AS busy,"
	" LATERAL (SELECT count(*) FROM lockfence.grants WHERE name = busy.name) AS live (holders)"
	" WHERE name = ANY ($1::text[]) AND strpos($2, '\"' || name || '\"') > 0"
	" AND strpos($3, '\"' || holder || '\"') > 0 LIMIT 1";

bool
grants_read_grace(Lease *lease, const DbLimit *limit)
{
	const char *const values[] = {lease->options->names[0], lease->token};
	PGresult *row = NULL;
	DbStatus status;

	lease->grace = millis_max(lease->options->grace, 0);
	if (lease->options->grace != NOT_GIVEN)
		return true;
	status = db_query(&lease->db, grace_of_grant, 2, values, limit, &row, &lease->error);

	/* If the view is closed to this role or hides a grant in doubt, the setting is what it got. */
	if (status == DB_OK ? PQntuples(row) == 0 : db_error_is(&lease->error, SQLSTATE_NOT_ALLOWED))
	{
		PQclear(row);
		status = db_query(&lease->db, "SELECT current_setting('lockfence.grace', true)", 0, NULL,
						  limit, &row, &lease->error);
	}
	if (status == DB_OK && duration_parse(PQgetvalue(row, 0, 0), &lease->grace) == NULL)
		lease->grace = millis_min(lease->grace, LONGEST_GRACE);
	PQclear(row);
	return status == DB_OK;
}

static DurationText
rough_duration(Millis duration)
{
	Millis unit = duration >= 2 * HOUR ? HOUR : duration >= 2 * MINUTE ? MINUTE : 1000;

	return duration_format(duration - duration % unit);
}

static void
describe_holders(DbError *busy, const PGresult *row)
{
	long holders = strtol(PQgetvalue(row, 0, 1), NULL, 10);
	char company[48] = "";

	if (holders == 0)
	{
		snprintf(busy->hint, sizeof(busy->hint),
				 "That grant has ended, but a min_hold or a policy's delay keeps the lock back.");
		return;
	}
	if (holders > 1)
		snprintf(company, sizeof(company), ", beside %ld more", holders - 1);
	snprintf(busy->detail, sizeof(busy->detail), "\"%s\" holds it, since %s (%s ago)%s.",
			 PQgetvalue(row, 0, 0), PQgetvalue(row, 0, 2),
			 rough_duration(strtoll(PQgetvalue(row, 0, 3), NULL, 10)).text, company);
}

void
grants_describe_obstacle(Lease *lease, const DbLimit *limit)
{
	DbError *busy = &lease->error;
	const char *const values[] = {lease->sql.names, busy->message, busy->detail};
	PGresult *row = NULL;
	DbError ignored;

	if (db_query(&lease->db, newest_holder, 3, values, limit, &row, &ignored) == DB_OK &&
		PQntuples(row) > 0)
		describe_holders(busy, row);
	PQclear(row);
}
