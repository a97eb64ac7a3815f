/*
 * monitoring.c
 *		/healthz and /metrics.
 */
#include "cli/serve/monitoring.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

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
	static const Statement statement = {"SELECT lockfence.ping()", {NULL}};
	unsigned int finished_before = probe.finished;
	bool passed;

	pthread_mutex_lock(&probe.mutex);
	if (probe.finished == finished_before)
	{
		PGresult *result = call_database(CALL_SHORT, &statement, &probe.error);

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
	else
		call_answer_failure(&request->answer, &error);
}

static char *
format_counters(const PGresult *stats)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = allocated(open_memstream(&text, &size));

	for (int column = 0; column < PQnfields(stats); column++)
	{
		const char *name = PQfname(stats, column);

		fprintf(out, "# HELP lockfence_%s_total Column %s of lockfence.stats.\n", name, name);
		fprintf(out, "# TYPE lockfence_%s_total counter\n", name);
		fprintf(out, "lockfence_%s_total %s\n", name, PQgetvalue(stats, 0, column));
	}
	fclose(out);
	return text;
}

void
handle_metrics(Request *request)
{
	static const Statement statement = {"SELECT * FROM lockfence.stats", {NULL}};
	DbError error;
	PGresult *stats = call_database(CALL_SHORT, &statement, &error);

	if (stats != NULL)
		answer_text(&request->answer, "text/plain; version=0.0.4; charset=utf-8",
					format_counters(stats));
	else
		call_answer_failure(&request->answer, &error);
	PQclear(stats);
}
