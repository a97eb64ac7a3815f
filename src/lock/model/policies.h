/*
 * policies.h
 *		The policies that administrators have set on lock names.
 */
#ifndef LOCKFENCE_POLICIES_H
#define LOCKFENCE_POLICIES_H

#include "nodes/pg_list.h"

typedef struct Policy
{
	const char *prefix;
	const struct Policy *parent; /* the policy with the longest prefix of this one's */
	bool limits_roles;
	List *roles;   /* their names */
	int64 max_ttl; /* microseconds, or 0 for no limit */
	int64 delay;
	bool full_history;

	/* The latest answer of policy_admits_role, which holds until any role changes. */
	Oid checked_role;
	uint64 checked_version;
	bool admits_checked_role;
} Policy;

/* Reads them again if the table has changed. Needs a transaction, and a catalog that has them. */
extern void policies_refresh(void);

/* Changes whenever they have been read anew. */
extern uint64 policies_current_version(void);

/* Where none is set, one that asks nothing. Valid until the next refresh. */
extern const Policy *policy_for(const char *name);

extern bool policy_admits_role(const Policy *policy, Oid role);

#endif
