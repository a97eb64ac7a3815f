/*
 * unfenced.h
 *		Writes that pass a fence with no token.
 */
#ifndef LOCKFENCE_UNFENCED_H
#define LOCKFENCE_UNFENCED_H

#include "fence/definition.h"

/* What one statement has done to one protected table, over all its partitions. */
typedef struct UnfencedStatement
{
	bool is_counted;

	/* A row on its way to another partition, which still has the token of an earlier write. */
	bool is_moving_row;
	int64 moving_token;
} UnfencedStatement;

/*
 * NULL if the fence requires a token of this session's role. "lifetime" is the
 * statement's memory, by which it is recognized.
 */
extern UnfencedStatement *lf_unfenced_statement(const Fence *fence, MemoryContext lifetime);

/* Counts and logs the statement, unless that has been done. */
extern void lf_count_unfenced(const Fence *fence, UnfencedStatement *statement);

extern void lf_forget_unfenced_writes(Oid table);

#endif
