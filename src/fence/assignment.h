/*
 * assignment.h
 *		Whether an update assigns the token column, or inherits a stored token.
 */
#ifndef LOCKFENCE_ASSIGNMENT_H
#define LOCKFENCE_ASSIGNMENT_H

#include "commands/trigger.h"
#include "nodes/execnodes.h"

#include "fence/definition.h"

typedef enum Assignment
{
	LF_TOKEN_ASSIGNED,
	LF_TOKEN_NOT_ASSIGNED,
	LF_TOKEN_CASCADED, /* a foreign key's action sets the column, perhaps to what it was */
	LF_TOKEN_UNCERTAIN
} Assignment;

/* What is known about one statement on one table. It starts as all zero. */
typedef struct StatementAssignment
{
	bool is_known;
	Assignment of_all_rows;

	/* Set instead, if the UPDATE clauses of a MERGE differ. */
	const ModifyTableState *merge;
	const ResultRelInfo *target;
	List *assigning_clauses;
} StatementAssignment;

/* For the row for which a BEFORE UPDATE trigger has been fired. */
extern Assignment lf_token_assignment(const TriggerData *event, const Fence *fence,
									  StatementAssignment *statement);

#endif
