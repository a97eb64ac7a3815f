/* The database side of lockfence run: taking, keeping and returning one lease. */
#ifndef LOCKFENCE_CLI_RUN_LEASE_H
#define LOCKFENCE_CLI_RUN_LEASE_H

#include "cli/db/db.h"
#include "cli/run/options.h"

typedef struct Lease
{
	const RunOptions *options;
	Db db;
	DbError error; /* of the last call that failed */
	char token[24];
	Millis sent_at; /* of the last request that set the lease */
} Lease;

typedef enum Answer
{
	ANSWER_TRUE,
	ANSWER_FALSE,
	ANSWER_UNKNOWN /* see the lease's error */
} Answer;

/*
 * run_acquire.c: queues for the lock, and returns true with most of a lease
 * ahead, or with a grant and a signal caught.  Otherwise it has said why not,
 * and sets the code to exit with.
 */
extern bool run_lease_acquire(Lease *lease, int *exit_code);

/* One try, which ends early if interrupt_fd becomes readable. */
extern Answer run_lease_renew(Lease *lease, Millis deadline, int interrupt_fd);

/* Tries for a while, or until a signal. */
extern Answer run_lease_release(Lease *lease, Millis min_hold, Millis deadline);

#endif
