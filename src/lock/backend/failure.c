/*
 * failure.c
 *		Turns the keeper's replies into errors.
 */
#include "postgres.h"

#include "common/errors.h"
#include "lock/backend/failure.h"
#include "lock/ipc/clock.h"

static int
errdetail_unconfirmed(const Request *request)
{
	switch (request->operation)
	{
		case OP_ACQUIRE:
			return errdetail("No token was given for lock \"%s\".", request->name);
		case OP_IS_HELD:
		case OP_WATCH:
		case OP_MAY_RELEASE:
			return errdetail("The state of lock \"%s\" is not known for sure.", request->name);
		case OP_PING:
			return errdetail("A grant would have failed.");
		case OP_ADVANCE_TOKENS:
			return errdetail("The counter may or may not have advanced.");
		default:
			return errdetail("The change to lock \"%s\" may or may not stand.", request->name);
	}
}

void
raise_on_failure(const Request *request, const Reply *reply)
{
	switch (reply->outcome)
	{
		case OUTCOME_YES:
		case OUTCOME_NO:
			return;
		case OUTCOME_NOT_OWNER:
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied for lock \"%s\"", request->name),
					errdetail("Only a role with the rights of the grant's owner may renew or "
							  "release it."));
			break;
		case OUTCOME_UNCONFIRMED:
			ereport(ERROR, errcode(ERRCODE_LF_NOT_CONFIRMED),
					errmsg("lock call was not confirmed by the quorum in time"),
					errdetail_unconfirmed(request),
					errhint("See the view lockfence.health. This server may have lost its "
							"standbys, or been replaced as the primary."));
			break;
		case OUTCOME_LEASE_TOO_SHORT:
			ereport(ERROR, errcode(ERRCODE_LF_NOT_CONFIRMED),
					errmsg("lease of lock \"%s\" ended before it was confirmed", request->name),
					errhint("Ask for a longer ttl, and see the view lockfence.health."));
			break;
		case OUTCOME_GUARDED:
			ereport(ERROR, errcode(ERRCODE_LF_NOT_CONFIRMED),
					errmsg("lock \"%s\" could not be granted in time", request->name),
					errdetail("A transaction guarded by its last token is still committing."),
					errhint("That commit may be waiting for a standby."));
			break;
		case OUTCOME_NO_ANSWER:
			ereport(ERROR, errcode(ERRCODE_LF_NO_KEEPER),
					errmsg("lock keeper did not answer in time"),
					errhint("See the server log, and look for a session that has locked the table "
							"lockfence.leases. The limit is lockfence.timeout."));
			break;
		case OUTCOME_NO_WORKER_SLOT:
			ereport(ERROR, errcode(ERRCODE_LF_NO_KEEPER), errmsg("could not start the lock keeper"),
					errdetail("No background worker slot is free."),
					errhint("Raise max_worker_processes, or lower max_parallel_workers."));
			break;
		case OUTCOME_KEEPER_FAILED:
			ereport(ERROR, errcode(ERRCODE_LF_NO_KEEPER),
					errmsg("lock keeper failed: %s", reply->text),
					errhint("The next call starts a new keeper."));
			break;
	}
}

void
raise_lock_held(const Request *request, const Reply *reply)
{
	int64 left = reply->expires_at - lf_clock_now();
	long seconds = (long) Max(1, (left + USECS_PER_SEC - 1) / USECS_PER_SEC);

	ereport(
		ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("lock \"%s\" is held", request->name),
		errdetail_plural("\"%s\" holds it for %ld more second.",
						 "\"%s\" holds it for %ld more seconds.", seconds, reply->text, seconds),
		reply->held_back ? errhint("It was released with a min_hold, which has not ended.") : 0);
}
