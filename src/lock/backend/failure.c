/*
 * failure.c
 *		Turns the keeper's replies into errors.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "common/errors.h"
#include "lock/backend/failure.h"
#include "lock/ipc/clock.h"

#define SEE_POLICIES "See the view lockfence.policies."
#define SEE_WAITERS "See the view lockfence.waiters."

void
raise_problem(Problem problem)
{
	if (problem.sqlstate != 0)
		ereport(ERROR, errcode(problem.sqlstate), errmsg("%s", problem.message),
				problem.detail != NULL ? errdetail("%s", problem.detail) : 0,
				problem.hint != NULL ? errhint("%s", problem.hint) : 0);
}

/* The lock that the reply is about. */
static const char *
name_of(const Request *request)
{
	return request->items[request->reply.item].name;
}

static const char *
name_of_hold(const Request *request)
{
	return request->arguments.is_failure ? "delay" : "min_hold";
}

static char *
spell_duration(int64 microseconds)
{
	Interval span = {.time = microseconds};

	return DatumGetCString(DirectFunctionCall1(interval_out, IntervalPGetDatum(&span)));
}

static const char *
detail_unconfirmed(const Request *request)
{
	if (request->arguments.operation == OP_WITHDRAW)
		return "The request may or may not have a grant.";
	if (request->count > 1)
		return request->arguments.operation == OP_ACQUIRE
				   ? psprintf("No token was given for any of the %d locks.", request->count)
				   : psprintf("The changes to the %d locks may or may not stand.", request->count);
	switch (request->arguments.operation)
	{
		case OP_ACQUIRE:
			return psprintf("No token was given for lock \"%s\".", name_of(request));
		case OP_IS_HELD:
		case OP_WATCH:
		case OP_MAY_RELEASE:
			return psprintf("The state of lock \"%s\" is not known for sure.", name_of(request));
		case OP_NOTE_COMPLETE:
			return "The run is not recorded.";
		case OP_FINISH:
			return "The run may or may not be recorded. Another transaction may be completing it.";
		case OP_PING:
			return "A grant would have failed.";
		case OP_ADVANCE_TOKENS:
			return "The counter may or may not have advanced.";
		default:
			return psprintf("The change to lock \"%s\" may or may not stand.", name_of(request));
	}
}

/* An operator who has set nothing may not expect a call to wait for a standby at all. */
static const char *
hint_unconfirmed(const Request *request, const char *usual_hint)
{
	Quorum quorum = request->confirmation.quorum;

	if (quorum.standbys > 0 || quorum.successor == SUCCESSOR_NOT_NEEDED)
		return usual_hint;
	return psprintf("Lock calls wait for a standby, because %s. Bring a standby back. Or, if no "
					"standby will take this server's place, run ALTER DATABASE %s SET "
					"lockfence.min_standbys = 0.",
					quorum.successor == SUCCESSOR_ALWAYS ? "this database has had a synchronous one"
														 : "one is connected",
					quote_identifier(get_database_name(MyDatabaseId)));
}

static const char *
permission_denied(const char *name)
{
	return psprintf("permission denied for lock \"%s\"", name);
}

Problem
role_not_admitted(const char *name, Oid role)
{
	return (Problem){
		ERRCODE_INSUFFICIENT_PRIVILEGE, permission_denied(name),
		psprintf("Its policy does not admit role \"%s\".", GetUserNameFromId(role, false)),
		SEE_POLICIES};
}

Problem
stale_token(const char *name, int64 token)
{
	return (Problem){ERRCODE_LF_STALE_TOKEN,
					 psprintf("stale fencing token %lld for lock \"%s\"", (long long) token, name),
					 "The token is not the lock's live grant, and the run has no record."};
}

Problem
already_complete(const char *name, const char *run, const char *detail)
{
	return (Problem){ERRCODE_LF_RUN_COMPLETE,
					 psprintf("run \"%s\" of lock \"%s\" is already complete", run, name), detail,
					 "Roll back, and do not repeat the work."};
}

/* The request was sound, but the quorum or the keeper was not there for it. */
static Problem
failure_of_service(const Request *request)
{
	switch (request->reply.outcome)
	{
		case OUTCOME_UNCONFIRMED:
			return (Problem){
				ERRCODE_LF_NOT_CONFIRMED, "lock call was not confirmed by the quorum in time",
				detail_unconfirmed(request),
				hint_unconfirmed(request,
								 "See the view lockfence.health. This server may have lost "
								 "its standbys, or been replaced as the primary.")};
		case OUTCOME_LEASE_TOO_SHORT:
			return (Problem){
				ERRCODE_LF_NOT_CONFIRMED,
				request->count > 1 ? "lease of one of the locks ended before it was confirmed"
								   : psprintf("lease of lock \"%s\" ended before it was confirmed",
											  name_of(request)),
				NULL,
				hint_unconfirmed(request,
								 "Ask for a longer ttl, and see the view lockfence.health.")};
		case OUTCOME_GUARDED:
			return (Problem){
				ERRCODE_LF_NOT_CONFIRMED,
				request->count > 1
					? "one of the locks could not be granted in time"
					: psprintf("lock \"%s\" could not be granted in time", name_of(request)),
				"A transaction guarded by its last token is still committing.",
				"That commit may be waiting for a standby."};
		case OUTCOME_NO_WORKER_SLOT:
			return (Problem){ERRCODE_LF_NO_KEEPER, "could not start the lock keeper",
							 "No background worker slot is free.",
							 "Raise max_worker_processes, or lower max_parallel_workers."};
		case OUTCOME_KEEPER_FAILED:
			return (Problem){ERRCODE_LF_NO_KEEPER,
							 psprintf("lock keeper failed: %s", request->keeper_error), NULL,
							 "See the server log, and retry."};
		default:
			return (Problem){
				ERRCODE_LF_NO_KEEPER, "lock keeper did not answer in time", NULL,
				"See the server log, and look for a session that has locked the table "
				"lockfence.leases, or another in that schema. The limit is lockfence.timeout."};
	}
}

Problem
failure_of(const Request *request)
{
	const Reply *reply = &request->reply;
	const char *request_id = request->arguments.terms.request_id;

	switch (reply->outcome)
	{
		case OUTCOME_YES:
		case OUTCOME_NO:
		case OUTCOME_DONE:
		case OUTCOME_WAITING:
			break;
		case OUTCOME_NOT_OWNER:
			return (Problem){
				ERRCODE_INSUFFICIENT_PRIVILEGE, permission_denied(name_of(request)),
				"Only a role with the rights of the grant's owner may renew or release it."};
		case OUTCOME_ROLE_NOT_ADMITTED:
			return role_not_admitted(name_of(request), request->arguments.terms.owner);
		case OUTCOME_OVER_MAX_TTL:
			return (Problem){
				ERRCODE_INVALID_PARAMETER_VALUE,
				psprintf("%s is too long for lock \"%s\"",
						 request->arguments.min_hold > 0 ? name_of_hold(request) : "ttl",
						 name_of(request)),
				psprintf("Its policy allows %s at most.", spell_duration(reply->max_ttl)),
				SEE_POLICIES};
		case OUTCOME_MIN_HOLD_ON_SHARED:
			return (Problem){ERRCODE_INVALID_PARAMETER_VALUE,
							 psprintf("a shared grant of lock \"%s\" cannot have a %s",
									  name_of(request), name_of_hold(request))};
		case OUTCOME_RUN_ON_SHARED:
			return (Problem){
				ERRCODE_INVALID_PARAMETER_VALUE,
				psprintf("a shared grant of lock \"%s\" cannot complete a run", name_of(request)),
				NULL, "Take the lock with lockfence.acquire_once."};
		case OUTCOME_OTHER_RUN:
			return (Problem){ERRCODE_INVALID_PARAMETER_VALUE,
							 psprintf("the grant of lock \"%s\" is not for run \"%s\"",
									  name_of(request), request->arguments.run),
							 NULL, "See the view lockfence.attempts."};
		case OUTCOME_STALE_TOKEN:
			return stale_token(name_of(request), request->items[0].token);
		case OUTCOME_COMPLETED_BY_OTHER:
			return already_complete(
				name_of(request), request->arguments.run,
				psprintf("\"%s\" completed it, under another token.", reply->holder));
		case OUTCOME_WITHDRAWN:
			return (Problem){
				ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				psprintf("request \"%s\" has been withdrawn", request_id),
				psprintf("It is refused for %d seconds after that.", WITHDRAWN_SECONDS)};
		case OUTCOME_QUEUED_OTHERWISE:
			return (Problem){ERRCODE_INVALID_PARAMETER_VALUE,
							 psprintf("request \"%s\" is already queued", request_id),
							 "It came with other names, or another run, count or shared."};
		case OUTCOME_QUEUES_FULL:
			return (Problem){
				ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
				psprintf("no room to wait for lock \"%s\"", name_of(request)),
				psprintf(
					"The queues of a database hold %d places, one for each name of each waiter.",
					LF_MAX_PLACES),
				SEE_WAITERS};
		case OUTCOME_TOO_MANY_WITHDRAWN:
			return (Problem){
				ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
				psprintf("no room to remember that request \"%s\" is withdrawn", request_id),
				psprintf("A database remembers %d such requests, each for %d seconds.",
						 LF_MAX_WITHDRAWN, WITHDRAWN_SECONDS),
				"It has no place and no grant now, but a late enqueue would not be refused."};
		case OUTCOME_TOO_MANY_SHARED:
			return (Problem){
				ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
				psprintf("no room for another shared grant of lock \"%s\"", name_of(request)),
				psprintf("The locks with more than %d holders may have %d in all.",
						 CROWDED_LOCK_GRANTS, LF_MAX_CROWDED_GRANTS),
				"See the view lockfence.grants."};
		case OUTCOME_NO_ROOM:
			return (Problem){ERRCODE_DISK_FULL, "no room on disk for the lock table",
							 "The call needs a new page, and has changed nothing.",
							 "Free some disk space, and retry."};
		case OUTCOME_NONE:
		case OUTCOME_UNCONFIRMED:
		case OUTCOME_LEASE_TOO_SHORT:
		case OUTCOME_GUARDED:
		case OUTCOME_NO_ANSWER:
		case OUTCOME_NO_WORKER_SLOT:
		case OUTCOME_KEEPER_FAILED:
			return failure_of_service(request);
	}
	return (Problem){0};
}

static const char *
time_left(const Reply *reply)
{
	int64 left = reply->held_until - lf_clock_now();
	long seconds = (long) Max(1, (left + USECS_PER_SEC - 1) / USECS_PER_SEC);

	return psprintf("%ld more %s", seconds, seconds == 1 ? "second" : "seconds");
}

Problem
lock_held(const Request *request)
{
	const Reply *reply = &request->reply;
	Problem problem = {ERRCODE_LOCK_NOT_AVAILABLE,
					   psprintf("lock \"%s\" is held", name_of(request))};

	switch (reply->obstacle)
	{
		case OBSTACLE_GRANT:
			problem.detail =
				reply->holders > 1
					? psprintf("It has %d holders, of which the newest is \"%s\".", reply->holders,
							   reply->holder)
					: psprintf("\"%s\" holds it for %s.", reply->holder, time_left(reply));
			break;
		case OBSTACLE_MIN_HOLD:
			problem.detail = psprintf("\"%s\" holds it for %s.", reply->holder, time_left(reply));
			problem.hint = "It was released with a min_hold, which has not ended.";
			break;
		case OBSTACLE_DELAY:
			problem.detail = psprintf("After \"%s\", nobody may have it for %s.", reply->holder,
									  time_left(reply));
			problem.hint =
				"That grant has ended without a release, and the lock's policy has a delay.";
			break;
		case OBSTACLE_QUEUE:
			problem.detail = "An earlier call is waiting for it.";
			problem.hint = SEE_WAITERS;
			break;
		case OBSTACLE_BRIEF:
			problem.detail = "Its last grant, or a commit under that grant, is not yet settled.";
			break;
		case OBSTACLE_WITHDRAWAL:
			problem.message =
				psprintf("request for lock \"%s\" has been withdrawn", name_of(request));
			break;
	}
	return problem;
}

Problem
held_until_commit(const char *name)
{
	return (Problem){ERRCODE_LOCK_NOT_AVAILABLE,
					 psprintf("lock \"%s\" is held by this transaction until it commits", name),
					 "A release in a transaction that has written, or is guarded, takes effect "
					 "when that transaction ends.",
					 "Commit, and then acquire the lock again."};
}
