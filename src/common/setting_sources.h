/*
 * setting_sources.h
 *		Reads settings where the administrator wrote them, out of a session's reach.
 */
#ifndef LOCKFENCE_SETTING_SOURCES_H
#define LOCKFENCE_SETTING_SOURCES_H

#include "nodes/pg_list.h"

/* Its texts are valid in this database's encoding. */
typedef struct Assignment
{
	const char *name;
	const char *value;
	const char *origin; /* a command such as "ALTER DATABASE app", or the name of a file */
} Assignment;

/*
 * These list the assignments to names with a dot, and a later one overrides an
 * earlier one. The first needs a transaction. It gives those for the role alone
 * or, with InvalidOid, those for all roles.
 */
extern List *lf_stored_assignments(Oid role);
extern List *lf_server_assignments(void);

/* The roles that have stored assignments in any database, after InvalidOid. */
extern List *lf_roles_with_assignments(void);

/* The one that counts for that name, or NULL. */
extern const Assignment *lf_find_assignment(const List *assignments, const char *name);

#endif
