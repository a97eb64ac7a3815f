/*
 * first_at_commit.h
 *		Runs a check ahead of every other pre-commit callback.
 */
#ifndef LOCKFENCE_FIRST_AT_COMMIT_H
#define LOCKFENCE_FIRST_AT_COMMIT_H

/* Sets the check for this transaction's commit. Call it with NULL when the transaction ends. */
extern void first_at_commit(void (*check)(void));

#endif
