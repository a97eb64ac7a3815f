/*
 * Saying whom a forced release ousted, and until when they may still be working.
 *
 * force_release says only whether it ended anything.  A look at the grants before it
 * has the end of each lease, but the lock may change hands or be renewed in between.
 * The history, read afterwards, has who was really ousted and their last renewal, but
 * not the end of their lease.  So the history names the holders, and the look's end is
 * given for those whose last renewal it saw.  Neither read can fail the release.
 */
#include "cli/commands/ousted.h"

#include <stdlib.h>
#include <string.h>

#include "cli/commands/rows.h"
#include "cli/common/message.h"

/* Both queries are in the order of their tokens. */
enum
{
	COLUMN_TOKEN,
	COLUMN_HOLDER,
	COLUMN_ACQUIRED_AT,
	LOOK_EXPIRES_AT = 3,
	LOOK_BEGAN_AT,
	HISTORY_RENEWED_AT = 3,
	HISTORY_JUST_RENEWED
};

/* clang-format off */
/* With no grant there is one row, for the time at which this statement began on the lease clock. */
static const char grants_before[] =
	"WITH look AS MATERIALIZED"
	" (SELECT lockfence.lease_clock() - (clock_timestamp() - now()) AS began_at)"
	" SELECT token, holder, acquired_at, " IN_UTC("expires_at") ", " IN_ISO_8601("began_at")
	" FROM look LEFT JOIN lockfence.grants ON name = $1 AND (token = $2 OR $2 IS NULL)"
	" ORDER BY token";

/* A renewal shows only once it is committed, so the look may have missed a slightly older one. */
static const char grants_forced[] =
	"SELECT token, holder, acquired_at, " IN_UTC("renewed_at") ","
	" renewed_at > greatest(acquired_at, $3::timestamptz - interval '250 ms')"
	" FROM lockfence.history WHERE name = $1 AND (token = $2 OR $2 IS NULL)"
	" AND reason = 'forced' AND ended_by = current_user AND ended_at >= $3 ORDER BY token";
/* clang-format on */

PGresult *
ousted_look_before(QueryCommand *command)
{
	const char *const values[] = {command->name, command->token};
	DbError ignored;

	return query_command_try(command, grants_before, 2, values, &ignored);
}

static int
count_grants(const PGresult *look)
{
	return PQgetisnull(look, 0, COLUMN_TOKEN) ? 0 : PQntuples(look);
}

static long long
token_at(const PGresult *rows, int row)
{
	return strtoll(PQgetvalue(rows, row, COLUMN_TOKEN), NULL, 10);
}

/* An unclaimed grant starts over when its waiter claims it. */
static bool
has_same_lease(const PGresult *forced, int row, const PGresult *look, int seen)
{
	return *PQgetvalue(forced, row, HISTORY_JUST_RENEWED) != 't' &&
		   strcmp(PQgetvalue(forced, row, COLUMN_ACQUIRED_AT),
				  PQgetvalue(look, seen, COLUMN_ACQUIRED_AT)) == 0;
}

static void
report_from_history(const PGresult *forced, const PGresult *look)
{
	int seen = 0;

	for (int row = 0; row < PQntuples(forced); row++)
	{
		const char *holder = PQgetvalue(forced, row, COLUMN_HOLDER);
		long long token = token_at(forced, row);

		while (seen < count_grants(look) && token_at(look, seen) < token)
			seen++;
		if (seen < count_grants(look) && token_at(look, seen) == token &&
			has_same_lease(forced, row, look, seen))
			message("ousted \"%s\" (token %lld), which may still be working until %s", holder,
					token, PQgetvalue(look, seen, LOOK_EXPIRES_AT));
		else
			message("ousted \"%s\" (token %lld), which may still be working for its whole ttl "
					"from %s",
					holder, token, PQgetvalue(forced, row, HISTORY_RENEWED_AT));
	}
}

static void
report_from_look(const PGresult *look)
{
	for (int row = 0; row < count_grants(look); row++)
		message("just before the release, \"%s\" (token %lld) held the lock, and may still be "
				"working until %s",
				PQgetvalue(look, row, COLUMN_HOLDER), token_at(look, row),
				PQgetvalue(look, row, LOOK_EXPIRES_AT));
}

void
ousted_report(QueryCommand *command, const PGresult *look)
{
	const char *values[] = {command->name, command->token, NULL};
	DbError ignored;
	PGresult *forced;

	if (look == NULL)
	{
		message("warning: the lock is released, but lockfence.grants could not be read, so its "
				"holder is unknown and may still be working");
		return;
	}
	values[2] = PQgetvalue(look, 0, LOOK_BEGAN_AT);
	forced = query_command_try(command, grants_forced, 3, values, &ignored);
	if (PQntuples(forced) > 0)
		report_from_history(forced, look);
	else
		report_from_look(look);
	PQclear(forced);
}
