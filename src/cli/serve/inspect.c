/*
 * inspect.c
 *		Who holds a lock.
 *
 * The views can show a grant that the quorum has not confirmed, but watch never
 * does. It names the newest grant, and so confirms all those up to that token.
 */
#include "cli/serve/inspect.h"

#include <stdlib.h>

#include "cli/serve/call.h"
#include "cli/serve/lease.h"

enum
{
	COLUMN_HOLDER,
	COLUMN_TOKEN,
	COLUMN_EXPIRES_IN,
	COLUMN_MODE,
	COLUMN_OWNER,
	COLUMN_GRACE,
	COLUMN_MAX_HOLDERS
};

/* NULL for a NULL. */
static json_t *
number_at(const PGresult *rows, int row, int column)
{
	return json_loads(PQgetvalue(rows, row, column), JSON_DECODE_ANY, NULL);
}

static json_t *
grant_at(const PGresult *rows, int row)
{
	/* clang-format off */
	return json_pack("{s:o, s:o, s:o, s:s, s:o, s:o, s:o*}",
					 "holder", answer_string(PQgetvalue(rows, row, COLUMN_HOLDER)),
					 "token", number_at(rows, row, COLUMN_TOKEN),
					 "expires_in", number_at(rows, row, COLUMN_EXPIRES_IN),
					 "mode", PQgetvalue(rows, row, COLUMN_MODE),
					 "owner", answer_string(PQgetvalue(rows, row, COLUMN_OWNER)),
					 "grace", number_at(rows, row, COLUMN_GRACE),
					 "max_holders", number_at(rows, row, COLUMN_MAX_HOLDERS));
	/* clang-format on */
}

static void
answer_lock(Request *request, const char *newest_token, const char *newest_holder)
{
	const Statement statement = {
		.sql = "SELECT holder, token, " SECONDS_LEFT ", mode, owner,"
			   " pg_catalog.trim_scale(extract(epoch FROM grace)), max_holders"
			   " FROM lockfence.grants WHERE name = $1 AND token <= $2 ORDER BY token",
		.values = {request->name, newest_token}};
	DbError error;
	PGresult *rows = call_database(&request->role, CALL_SHORT, &statement, &error);
	json_int_t token = strtoll(newest_token, NULL, 10);
	json_int_t expires_in = 0;
	json_t *grants;

	if (rows == NULL)
	{
		call_answer_failure(&request->answer, &request->role, &error);
		return;
	}
	grants = json_array();
	for (int row = 0; row < PQntuples(rows); row++)
	{
		json_array_append_new(grants, grant_at(rows, row));
		if (strtoll(PQgetvalue(rows, row, COLUMN_TOKEN), NULL, 10) == token)
			expires_in = strtoll(PQgetvalue(rows, row, COLUMN_EXPIRES_IN), NULL, 10);
	}
	answer_json(&request->answer, MHD_HTTP_OK,
				json_pack("{s:o, s:I, s:I, s:o}", "holder", answer_string(newest_holder), "token",
						  token, "expires_in", expires_in, "grants", grants));
	PQclear(rows);
}

void
handle_inspect(Request *request)
{
	const Statement statement = {.sql = "SELECT token, holder FROM lockfence.watch($1, NULL, '0')",
								 .values = {request->name}};
	DbError error;
	PGresult *newest;

	if (!request_check_query(request, NULL))
		return;
	newest = call_database(&request->role, CALL_SHORT, &statement, &error);
	if (newest == NULL)
		call_answer_failure(&request->answer, &request->role, &error);
	else if (call_integer(newest, 0) == 0)
		answer_problem(&request->answer, PROBLEM_LOCK_FREE, "nobody holds the lock");
	else
		answer_lock(request, PQgetvalue(newest, 0, 0), PQgetvalue(newest, 0, 1));
	PQclear(newest);
}
