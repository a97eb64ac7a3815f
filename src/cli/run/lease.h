/* The database side of lockfence run: taking, keeping and returning the lease of one token. */
#ifndef LOCKFENCE_CLI_RUN_LEASE_H
#define LOCKFENCE_CLI_RUN_LEASE_H

#include "cli/db/db.h"
#include "cli/run/statements.h"

/* A lease ends by itself, so a release is not worth holding up the exit for longer. */
#define RELEASE_PATIENCE 10000

typedef struct Lease
{
	const RunOptions *options;
	Statements sql;
	Db db;
	DbError error; /* of the last call that failed */
	char token[24];
	Millis sent_at;	  /* of the last request that set the lease */
	Millis grace;	  /* of the grant */
	const char *name; /* for messages: the lock that was lost, or else the first */
} Lease;

typedef enum Answer
{
	ANSWER_TRUE,
	ANSWER_FALSE,  /* for a set, of at least one of its locks */
	ANSWER_UNKNOWN /* see the lease's error */
} Answer;

typedef enum Record
{
	RECORD_MADE,
	RECORD_ROLLED_BACK, /* the command called complete, and did not commit that */
	RECORD_LOCK_LOST,
	RECORD_UNKNOWN /* see the lease's error */
} Record;

/*
 * acquire.c: queues for the lock, and returns true with most of a lease ahead,
 * or with a grant and a signal caught.  Otherwise it has said why not, unless
 * that is a success, and sets the code to exit with.
 */
extern bool run_lease_acquire(Lease *lease, int *exit_code);

/*
 * The same for a later try, which waits longer than -w by the allowance.  The code of
 * the try before stands, unless the run turns out complete or a signal comes.
 */
extern bool run_lease_acquire_again(Lease *lease, Millis allowance, int *exit_code);

/* Ends a wait on the database at the deadline, or at a signal. */
extern DbLimit run_limit_or_signal(Millis deadline);

/* Past this the lock is lost, or not worth waiting for. */
extern Millis run_lease_end_of_grace(const Lease *lease);

/* One try, which ends early if interrupt_fd becomes readable. */
extern Answer run_lease_renew(Lease *lease, Millis deadline, int interrupt_fd);

/* These try until the deadline, or until a signal. */
extern Answer run_lease_release(Lease *lease, Millis min_hold, Millis deadline);
extern Record run_lease_finish(Lease *lease, Millis deadline);

/* A release that tells the run's attempt why, and keeps an exclusive lock back for the delay. */
extern Answer run_lease_fail(Lease *lease, const char *detail, Millis delay, Millis deadline);

/* Tells the user what the history knows of the lost lock, if anything. */
extern void run_lease_explain_loss(Lease *lease);

#endif
