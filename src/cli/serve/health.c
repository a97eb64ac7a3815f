/*
 * health.c
 *		/healthz.
 */
#include "cli/serve/health.h"

#include <pthread.h>
#include <stdatomic.h>

#include "cli/serve/call.h"
#include "cli/serve/drain.h"

static struct
{
	pthread_mutex_t mutex; /* held throughout a probe */
	atomic_uint finished;
	bool passed;
	DbError error;
} probe = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/*
 * Anyone may ask, so callers that overlap share one probe, and no number of
 * them takes more than one connection.
 */
bool
can_grant(DbError *error)
{
	static const Statement statement = {.sql = "SELECT lockfence.ping()"};
	unsigned int finished_before = probe.finished;
	bool passed;

	pthread_mutex_lock(&probe.mutex);
	if (probe.finished == finished_before)
	{
		PGresult *result = call_database(&server_role, CALL_SHORT, &statement, &probe.error);

		probe.passed = result != NULL;
		probe.finished++;
		PQclear(result);
	}
	passed = probe.passed;
	*error = probe.error;
	pthread_mutex_unlock(&probe.mutex);
	return passed;
}

void
handle_health(Request *request)
{
	DbError error;

	if (drain_has_begun())
		answer_problem(&request->answer, PROBLEM_SHUTTING_DOWN, "send requests to another server");
	else if (can_grant(&error))
		answer_json(&request->answer, MHD_HTTP_OK, json_pack("{s:s}", "status", "ok"));
	else if (db_error_is(&error, SQLSTATE_NEEDS_UPDATE))
		answer_problem(&request->answer, PROBLEM_NO_DATABASE, "%s", error.message);
	else
		call_answer_failure(&request->answer, &server_role, &error);
}
