/*
 * acquire.c
 *		Requests for a lock, with or without a wait.
 *
 * Every claim has a request id, the client's or a random one, so it is safe to
 * repeat when the connection to the database breaks.
 *
 * A waiter that is seated (see line.c) queues in the database. One that is
 * not, or that finds no connection, tries from time to time if it is the first
 * here for its lock: waiters for other locks must not keep it from a free one.
 */
#include "cli/serve/acquire.h"

#include <inttypes.h>

#include "cli/common/duration.h"
#include "cli/serve/call.h"
#include "cli/serve/drain.h"
#include "cli/serve/lease.h"
#include "cli/serve/line.h"

#define DEFAULT_TTL 10000
#define TRY_INTERVAL 250
#define TRY_ACQUIRE "SELECT lockfence.try_acquire($1, $2, $3, request_id => $4)"

typedef enum Outcome
{
	OUTCOME_GRANTED,
	OUTCOME_HELD,
	OUTCOME_FAILED,		 /* see the claim's error */
	OUTCOME_INTERRUPTED, /* by a hang-up or the drain */
	OUTCOME_NOT_QUEUED,	 /* for want of a connection */
	OUTCOME_LINE_FULL
} Outcome;

typedef struct Claim
{
	Request *request;
	const char *holder;
	const char *request_id;
	RandomId random_id;
	Millis ttl;
	Millis wait;
	Millis arrival;
	int64_t token;
	DbError error;
} Claim;

static bool
has_own_key(const Claim *claim)
{
	return claim->request_id != claim->random_id.text;
}

static struct pollfd
hang_up_event(const Claim *claim)
{
	return (struct pollfd){.fd = request_socket(claim->request), .events = POLLRDHUP};
}

static bool
has_hung_up(const Claim *claim)
{
	struct pollfd event = hang_up_event(claim);

	return poll(&event, 1, 0) > 0;
}

static DbLimit
interruptible_limit(const Claim *claim, Millis start)
{
	DbLimit limit = call_limit(start);

	limit.interrupts[limit.interrupt_count++] = hang_up_event(claim);
	limit.interrupts[limit.interrupt_count++] = drain_event();
	return limit;
}

static Outcome
take_token(Claim *claim, PGresult *result)
{
	claim->token = call_integer(result, 0);
	PQclear(result);
	return claim->token != 0 ? OUTCOME_GRANTED : OUTCOME_HELD;
}

static Outcome
call_try_acquire(Claim *claim, const char *sql)
{
	DurationText ttl = duration_format(claim->ttl);
	const Statement statement = {
		sql, {claim->request->name, claim->holder, ttl.text, claim->request_id}};
	PGresult *result = call_database(LANE_GENERAL, &statement, &claim->error);

	return result != NULL ? take_token(claim, result) : OUTCOME_FAILED;
}

static Outcome
try_once(Claim *claim)
{
	return call_try_acquire(claim, TRY_ACQUIRE);
}

/* A retry must not wait behind those who wait for its own grant, nor pass them to a free lock. */
static Outcome
find_earlier_grant(Claim *claim)
{
	return call_try_acquire(claim,
							TRY_ACQUIRE " FROM lockfence.locks WHERE name = $1 AND holder = $2");
}

static Outcome
call_wait_for(Claim *claim, Db *db)
{
	Millis end = claim->arrival + claim->wait;
	DurationText ttl = duration_format(claim->ttl);
	DurationText wait = duration_format(millis_max(end - clock_now(), 0));
	const Statement statement = {
		"CALL lockfence.wait_for($1, $2, $3, $4, $5)",
		{claim->request->name, claim->holder, ttl.text, wait.text, claim->request_id}};
	DbLimit limit = interruptible_limit(claim, end);
	PGresult *result = NULL;
	DbStatus status = call_send(db, &statement, &limit, &claim->error);

	if (status == DB_OK)
		status = db_await_turn(db, &limit, call_timeout(), &result, &claim->error);
	if (status == DB_OK)
		return take_token(claim, result);
	if (status == DB_INTERRUPTED)
		return OUTCOME_INTERRUPTED;
	if (db_error_is(&claim->error, SQLSTATE_LOCK_HELD))
		return OUTCOME_HELD;
	return call_failed(db, &claim->error) ? OUTCOME_NOT_QUEUED : OUTCOME_FAILED;
}

static Outcome
queue_in_database(Claim *claim)
{
	DbLimit limit = interruptible_limit(claim, clock_now());
	Db db;
	DbStatus status = pool_take(LANE_WAITER, &db, &limit, &claim->error);
	Outcome outcome;

	if (status == DB_INTERRUPTED)
		return OUTCOME_INTERRUPTED;
	if (status != DB_OK)
	{
		call_log(&db, &claim->error);
		return status == DB_TIMED_OUT ? OUTCOME_FAILED : OUTCOME_NOT_QUEUED;
	}
	outcome = call_wait_for(claim, &db);
	pool_return(LANE_WAITER, &db);
	return outcome;
}

static Outcome
wait_in_line(Claim *claim, Waiter *waiter)
{
	Millis end = claim->arrival + claim->wait;
	bool may_be_retry = has_own_key(claim);

	while (!has_hung_up(claim) && !drain_has_begun())
	{
		Place place = line_place(waiter);
		Outcome outcome = place.seated ? queue_in_database(claim) : OUTCOME_NOT_QUEUED;

		if (outcome != OUTCOME_NOT_QUEUED)
			return outcome;
		if (place.first)
			outcome = try_once(claim);
		else
			outcome = may_be_retry ? find_earlier_grant(claim) : OUTCOME_HELD;
		may_be_retry = false;
		if (outcome != OUTCOME_HELD || clock_now() >= end)
			return outcome;
		line_wait(waiter, millis_min(end, clock_now() + TRY_INTERVAL));
	}
	return OUTCOME_INTERRUPTED;
}

static Outcome
wait_for_lock(Claim *claim)
{
	Waiter waiter;
	Outcome outcome;

	if (!line_join(&waiter, claim->request->name))
	{
		outcome = try_once(claim);
		return outcome == OUTCOME_HELD ? OUTCOME_LINE_FULL : outcome;
	}
	outcome = wait_in_line(claim, &waiter);
	line_leave(&waiter);
	return outcome;
}

/*
 * Releases a grant that its client left too early to hear of. Not so one with
 * the client's own key: a retry, through any server, may have that token now.
 */
static void
give_back(Claim *claim)
{
	if (!has_own_key(claim))
		PQclear(lease_release(claim->request->name, claim->token, &claim->error));
}

static void
answer_granted(Claim *claim)
{
	Request *request = claim->request;

	/* The lease began after the arrival. If that was long ago, the database knows better. */
	Millis elapsed = clock_now() - claim->arrival;
	int64_t seconds = elapsed < 500 ? (millis_max(claim->ttl - elapsed, 0) + 999) / 1000
									: lease_seconds_left(LANE_HOLDER, request->name, claim->token);

	if (claim->wait > 0 && has_hung_up(claim))
		give_back(claim);
	else
		answer_grant(&request->answer, MHD_HTTP_CREATED, claim->token, seconds);
}

static void
answer_held(Request *request)
{
	int64_t seconds = lease_seconds_left(LANE_GENERAL, request->name, 0);

	answer_problem(&request->answer, PROBLEM_LOCK_HELD, "held for %" PRId64 " more second%s",
				   seconds, seconds == 1 ? "" : "s");
}

static void
answer_claim(Claim *claim, Outcome outcome)
{
	Answer *answer = &claim->request->answer;

	if (outcome == OUTCOME_GRANTED)
		answer_granted(claim);
	else if (outcome == OUTCOME_HELD)
		answer_held(claim->request);
	else if (outcome == OUTCOME_FAILED)
		call_answer_failure(answer, &claim->error);
	else if (outcome == OUTCOME_LINE_FULL)
		answer_problem(answer, PROBLEM_TOO_MANY_WAITERS, "the lock is held, and the line is full");
	else if (drain_has_begun())
		answer_problem(answer, PROBLEM_SHUTTING_DOWN, "the wait was ended; ask again");
}

void
handle_acquire(Request *request)
{
	static const char *const fields[] = {"holder", "seconds", "wait", NULL};
	Claim claim = {.request = request, .ttl = DEFAULT_TTL, .arrival = clock_now()};

	claim.request_id = claim.random_id.text;
	if (make_random_id(&claim.random_id) && request_check_query(request, NULL) &&
		request_idempotency_key(request, &claim.request_id) &&
		request_parse_body(request, fields) && request_holder(request, &claim.holder) &&
		request_duration(request, "seconds", REQUEST_MIN_LEASE_SECONDS, &claim.ttl) &&
		request_duration(request, "wait", 0, &claim.wait))
		answer_claim(&claim, claim.wait > 0 ? wait_for_lock(&claim) : try_once(&claim));
}
