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

/* The lock that the reply is about. */
static const char *
name_of(const Request *request)
{
	return request->items[request->reply.item].name;
}

static char *
spell_duration(int64 microseconds)
{
	Interval span = {.time = microseconds};

	return DatumGetCString(DirectFunctionCall1(interval_out, IntervalPGetDatum(&span)));
}

static int
errdetail_unconfirmed(const Request *request)
{
	if (request->count > 1)
		return request->arguments.operation == OP_ACQUIRE
				   ? errdetail("No token was given for any of the %d locks.", request->count)
				   : errdetail("The changes to the %d locks may or may not stand.", request->count);
	switch (request->arguments.operation)
	{
		case OP_ACQUIRE:
			return errdetail("No token was given for lock \"%s\".", name_of(request));
		case OP_IS_HELD:
		case OP_WATCH:
		case OP_MAY_RELEASE:
			return errdetail("The state of lock \"%s\" is not known for sure.", name_of(request));
		case OP_PING:
			return errdetail("A grant would have failed.");
		case OP_ADVANCE_TOKENS:
			return errdetail("The counter may or may not have advanced.");
		default:
			return errdetail("The change to lock \"%s\" may or may not stand.", name_of(request));
	}
}

/* An operator who has set nothing may not expect a call to wait for a standby at all. */
static int
errhint_unconfirmed(const Request *request, const char *usual_hint)
{
	if (request->quorum.standbys > 0 || request->quorum.successor == SUCCESSOR_NOT_NEEDED)
		return errhint("%s", usual_hint);
	return errhint("Lock calls wait for a standby, because %s. Bring a standby back. Or, if no "
				   "standby will take this server's place, run ALTER DATABASE %s SET "
				   "lockfence.min_standbys = 0.",
				   request->quorum.successor == SUCCESSOR_ALWAYS
					   ? "this database has had a synchronous one"
					   : "one is connected",
				   quote_identifier(get_database_name(MyDatabaseId)));
}

void
raise_role_not_admitted(const char *name, Oid role)
{
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for lock \"%s\"", name),
			errdetail("Its policy does not admit role \"%s\".", GetUserNameFromId(role, false)),
			errhint("See the view lockfence.policies."));
}

void
raise_on_failure(const Request *request)
{
	const Reply *reply = &request->reply;

	switch (reply->outcome)
	{
		case OUTCOME_YES:
		case OUTCOME_NO:
		case OUTCOME_DONE:
			return;
		case OUTCOME_NOT_OWNER:
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied for lock \"%s\"", name_of(request)),
					errdetail("Only a role with the rights of the grant's owner may renew or "
							  "release it."));
			break;
		case OUTCOME_ROLE_NOT_ADMITTED:
			raise_role_not_admitted(name_of(request), request->arguments.terms.owner);
			break;
		case OUTCOME_OVER_MAX_TTL:
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s is too long for lock \"%s\"",
						   request->arguments.min_hold > 0 ? "min_hold" : "ttl", name_of(request)),
					errdetail("Its policy allows %s at most.", spell_duration(reply->max_ttl)),
					errhint("See the view lockfence.policies."));
			break;
		case OUTCOME_MIN_HOLD_ON_SHARED:
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a shared grant of lock \"%s\" cannot have a min_hold", name_of(request)));
			break;
		case OUTCOME_QUEUES_FULL:
			ereport(
				ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("no room to wait for lock \"%s\"", name_of(request)),
				errdetail(
					"The queues of a database hold %d places, one for each name of each waiter.",
					LF_MAX_PLACES),
				errhint("See the view lockfence.waiters."));
			break;
		case OUTCOME_TOO_MANY_SHARED:
			ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("no room for another shared grant of lock \"%s\"", name_of(request)),
					errdetail("The locks with more than %d holders may have %d in all.",
							  CROWDED_LOCK_GRANTS, LF_MAX_CROWDED_GRANTS),
					errhint("See the view lockfence.grants."));
			break;
		case OUTCOME_NO_ROOM:
			ereport(ERROR, errcode(ERRCODE_DISK_FULL), errmsg("no room on disk for the lock table"),
					errdetail("The call needs a new page, and has changed nothing."),
					errhint("Free some disk space, and retry."));
			break;
		case OUTCOME_UNCONFIRMED:
			ereport(ERROR, errcode(ERRCODE_LF_NOT_CONFIRMED),
					errmsg("lock call was not confirmed by the quorum in time"),
					errdetail_unconfirmed(request),
					errhint_unconfirmed(
						request, "See the view lockfence.health. This server may have lost its "
								 "standbys, or been replaced as the primary."));
			break;
		case OUTCOME_LEASE_TOO_SHORT:
			ereport(ERROR, errcode(ERRCODE_LF_NOT_CONFIRMED),
					request->count > 1
						? errmsg("lease of one of the locks ended before it was confirmed")
						: errmsg("lease of lock \"%s\" ended before it was confirmed",
								 name_of(request)),
					errhint_unconfirmed(
						request, "Ask for a longer ttl, and see the view lockfence.health."));
			break;
		case OUTCOME_GUARDED:
			ereport(ERROR, errcode(ERRCODE_LF_NOT_CONFIRMED),
					request->count > 1
						? errmsg("one of the locks could not be granted in time")
						: errmsg("lock \"%s\" could not be granted in time", name_of(request)),
					errdetail("A transaction guarded by its last token is still committing."),
					errhint("That commit may be waiting for a standby."));
			break;
		case OUTCOME_NONE:
		case OUTCOME_NO_ANSWER:
			ereport(
				ERROR, errcode(ERRCODE_LF_NO_KEEPER), errmsg("lock keeper did not answer in time"),
				errhint(
					"See the server log, and look for a session that has locked the table "
					"lockfence.leases, or another in that schema. The limit is lockfence.timeout."));
			break;
		case OUTCOME_NO_WORKER_SLOT:
			ereport(ERROR, errcode(ERRCODE_LF_NO_KEEPER), errmsg("could not start the lock keeper"),
					errdetail("No background worker slot is free."),
					errhint("Raise max_worker_processes, or lower max_parallel_workers."));
			break;
		case OUTCOME_KEEPER_FAILED:
			ereport(ERROR, errcode(ERRCODE_LF_NO_KEEPER),
					errmsg("lock keeper failed: %s", request->keeper_error),
					errhint("See the server log, and retry."));
			break;
	}
}

static int
errdetail_holder(const Reply *reply)
{
	int64 left = reply->held_until - lf_clock_now();
	long seconds = (long) Max(1, (left + USECS_PER_SEC - 1) / USECS_PER_SEC);

	if (reply->obstacle == OBSTACLE_QUEUE)
		return errdetail("An earlier call is waiting for it.");
	if (reply->obstacle == OBSTACLE_DELAY)
		return errdetail_plural("After \"%s\", nobody may have it for %ld more second.",
								"After \"%s\", nobody may have it for %ld more seconds.", seconds,
								reply->holder, seconds);
	if (reply->obstacle == OBSTACLE_GRANT && reply->holders > 1)
		return errdetail("It has %d holders, of which the newest is \"%s\".", reply->holders,
						 reply->holder);
	return errdetail_plural("\"%s\" holds it for %ld more second.",
							"\"%s\" holds it for %ld more seconds.", seconds, reply->holder,
							seconds);
}

void
raise_lock_held(const Request *request)
{
	Obstacle obstacle = request->reply.obstacle;

	ereport(
		ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("lock \"%s\" is held", name_of(request)),
		errdetail_holder(&request->reply),
		obstacle == OBSTACLE_MIN_HOLD
			? errhint("It was released with a min_hold, which has not ended.")
		: obstacle == OBSTACLE_DELAY
			? errhint("That grant has ended without a release, and the lock's policy has a delay.")
		: obstacle == OBSTACLE_QUEUE ? errhint("See the view lockfence.waiters.")
									 : 0);
}

void
raise_held_until_commit(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("lock \"%s\" is held by this transaction until it commits", name),
			errdetail("A release in a transaction that has written, or is guarded, takes effect "
					  "when that transaction ends."),
			errhint("Commit, and then acquire the lock again."));
}
