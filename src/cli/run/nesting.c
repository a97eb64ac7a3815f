/*
 * One lockfence run inside another.
 *
 * An enclosing run keeps its grant until the inner one has ended, so the inner
 * one must never wait for that grant.  The environment lists the grants, and the
 * database says which of them are still live, and are its own.
 */
#include "cli/run/nesting.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/common/message.h"
#include "cli/common/text.h"

/* Each is "TOKEN HOLDER".  Another database may have given the same token to someone else. */
#define ENCLOSING_GRANTS "('{' || $2 || '}')::text[]"

/*
 * A set ahead of us stands in the queue of each of its names, so it ties ours to
 * the others.  The view has no request ids.  Our place is at most the one that we
 * were told, $3, and at most the last that has our holder, $4.
 */
static const char find_in_views[] =
	"WITH queue AS (TABLE lockfence.waiters),"
	" own AS (SELECT name, least(max(place), $3) AS place FROM queue"
	" WHERE name = ANY ($1::text[]) AND holder = $4 GROUP BY name)"
	" SELECT name FROM lockfence.grants WHERE name = ANY ($1::text[] || ARRAY("
	"SELECT other.name FROM own JOIN queue AS ahead USING (name)"
	" JOIN queue AS other USING (holder, waiting_since) WHERE ahead.place < own.place))"
	" AND token || ' ' || holder = ANY (" ENCLOSING_GRANTS ")";

/* For a role that may take locks, but not read the views. */
static const char find_by_token[] =
	"SELECT name FROM unnest($1::text[]) AS name, unnest(" ENCLOSING_GRANTS ") AS enclosing"
	" WHERE lockfence.is_held(name, split_part(enclosing, ' ', 1)::bigint)";

static bool
is_inner_run(void)
{
	const char *grants = getenv(NESTING_VARIABLE);

	return grants != NULL && *grants != '\0';
}

char *
nesting_add_grant(const char *token, const char *holder)
{
	char *grant = format_text("%s %s", token, holder);
	char *element = text_array_element(grant);
	char *grants = is_inner_run() ? format_text("%s,%s", getenv(NESTING_VARIABLE), element)
								  : format_text("%s", element);

	free(grant);
	free(element);
	return grants;
}

Answer
nesting_would_deadlock(Lease *lease, int place, const DbLimit *limit)
{
	char place_text[12];
	const char *const values[] = {lease->sql.names, getenv(NESTING_VARIABLE), place_text,
								  lease->options->holder};
	PGresult *rows = NULL;
	DbError error;
	DbStatus status;
	bool found;

	if (!is_inner_run())
		return ANSWER_FALSE;
	snprintf(place_text, sizeof(place_text), "%d", place);
	status = db_query(&lease->db, find_in_views, 4, values, limit, &rows, &error);
	if (status == DB_REFUSED && db_error_is(&error, SQLSTATE_NOT_ALLOWED))
		status = db_query(&lease->db, find_by_token, 2, values, limit, &rows, &error);
	if (status != DB_OK && db_error_is_transient(&error))
	{
		lease->error = error;
		return ANSWER_UNKNOWN;
	}

	found = status == DB_OK && PQntuples(rows) > 0;
	if (found)
		message(
			"giving up on lock \"%s\": it would have to wait for an enclosing lockfence run, which holds \"%s\"",
			lease->name, PQgetvalue(rows, 0, 0));
	PQclear(rows);
	return found ? ANSWER_TRUE : ANSWER_FALSE;
}
