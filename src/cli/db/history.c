/* Asking the history what became of a grant. */
#include <stdio.h>

#include "cli/db/internal.h"

#define ISO_8601 "'YYYY-MM-DD\"T\"HH24:MI:SS.MS\"Z\"'"

static const char sql[] = "SELECT reason, to_char(ended_at AT TIME ZONE 'UTC', " ISO_8601 "),"
						  " to_char(renewed_at AT TIME ZONE 'UTC', " ISO_8601 "), ended_by"
						  " FROM lockfence.history WHERE name = $1 AND token = $2";

bool
db_find_grant_end(Db *db, const char *name, const char *token, const DbLimit *limit,
				  DbGrantEnd *end)
{
	const char *const values[] = {name, token};
	PGresult *row = NULL;
	DbError ignored;
	bool found = db_query(db, sql, 2, values, limit, &row, &ignored) == DB_OK && PQntuples(row) > 0;

	if (found)
	{
		snprintf(end->reason, sizeof(end->reason), "%s", PQgetvalue(row, 0, 0));
		snprintf(end->ended_at, sizeof(end->ended_at), "%s", PQgetvalue(row, 0, 1));
		snprintf(end->renewed_at, sizeof(end->renewed_at), "%s", PQgetvalue(row, 0, 2));
		snprintf(end->ended_by, sizeof(end->ended_by), "%s", PQgetvalue(row, 0, 3));
		snprintf(end->summary, sizeof(end->summary), "it ended at %s (%s%s%s), and was %s%s",
				 end->ended_at, end->reason, *end->ended_by ? " by " : "", end->ended_by,
				 *end->renewed_at ? "last renewed at " : "never renewed", end->renewed_at);
	}
	PQclear(row);
	return found;
}
