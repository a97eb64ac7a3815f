/*
 * health.c
 *		The probes: /healthz and /livez.
 *
 * Anyone may ask, so no answer has a word of the database's. The log has those.
 */
#include "cli/serve/health.h"

#include "cli/serve/call.h"
#include "cli/serve/condition.h"
#include "cli/serve/drain.h"

/* After a failure, a caller waits for this part of the database's time to answer. */
#define IMPATIENCE 20

static struct
{
	Millis short_wait;
	pthread_mutex_t mutex; /* guards what follows */
	pthread_cond_t ended;
	bool is_running;
	unsigned int finished;
	bool has_failed; /* of the last one that finished */
	bool lacked_quorum;
} probe = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void
health_init(Millis timeout)
{
	probe.short_wait = timeout / IMPATIENCE;
	condition_init(&probe.ended);
}

static void *
run_probe(void *unused)
{
	static const Statement statement = {.sql = "SELECT lockfence.ping()"};
	DbError error;
	PGresult *result = call_database(&server_role, CALL_SHORT, &statement, &error);
	bool has_failed = result == NULL;

	PQclear(result);
	if (has_failed)
		call_log_outage(&error);
	pthread_mutex_lock(&probe.mutex);
	probe.has_failed = has_failed;
	probe.lacked_quorum = has_failed && db_error_is(&error, SQLSTATE_NO_QUORUM);
	probe.is_running = false;
	probe.finished++;
	pthread_cond_broadcast(&probe.ended);
	pthread_mutex_unlock(&probe.mutex);
	return unused;
}

/* Called under the mutex. */
static bool
start_probe(void)
{
	pthread_t thread;

	probe.is_running = pthread_create(&thread, NULL, run_probe, NULL) == 0;
	if (probe.is_running)
		pthread_detach(thread);
	return probe.is_running;
}

/*
 * Callers that overlap share one probe, so no number of them takes more than one
 * connection. A stalled database fails each probe slowly. So once one has failed,
 * that verdict stands for a caller unless the next comes soon.
 */
bool
can_grant(Problem *problem)
{
	bool passed = false;

	pthread_mutex_lock(&probe.mutex);
	if (probe.is_running || start_probe())
	{
		unsigned int finished_before = probe.finished;
		Millis deadline = probe.has_failed ? clock_now() + probe.short_wait : NEVER;

		while (probe.finished == finished_before && clock_now() < deadline)
			condition_wait(&probe.ended, &probe.mutex, deadline);
		passed = !probe.has_failed;
	}
	*problem = probe.lacked_quorum ? PROBLEM_NO_QUORUM : PROBLEM_NO_DATABASE;
	pthread_mutex_unlock(&probe.mutex);
	return passed;
}

void
health_close(void)
{
	pthread_mutex_lock(&probe.mutex);
	while (probe.is_running)
		condition_wait(&probe.ended, &probe.mutex, NEVER);
	pthread_mutex_unlock(&probe.mutex);
}

static void
answer_ok(Answer *answer)
{
	answer_json(answer, MHD_HTTP_OK, json_pack("{s:s}", "status", "ok"));
}

void
handle_health(Request *request)
{
	Problem problem;

	if (drain_has_begun())
		answer_problem(&request->answer, PROBLEM_SHUTTING_DOWN, "send requests to another server");
	else if (can_grant(&problem))
		answer_ok(&request->answer);
	else
		answer_problem(&request->answer, problem, "see the log of lockfence serve");
}

/* A restart mends nothing in the database, and would cost the waiters their places. */
void
handle_liveness(Request *request)
{
	answer_ok(&request->answer);
}
