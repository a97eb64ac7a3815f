/*
 * Whether the database has the extension in the program's own major version.
 *
 * The catalog is asked, since any role may read it, whatever library the server
 * has loaded, and since a pooler passes on no settings of ours.
 */
#include <stdio.h>
#include <stdlib.h>

#include "cli/db/internal.h"

static long
major_of(const char *version)
{
	return strtol(version, NULL, 10);
}

static DbStatus
refuse_version(const char *found, DbError *error)
{
	long needed = major_of(LOCKFENCE_VERSION);

	*error = (DbError){.status = DB_REFUSED, .sqlstate = SQLSTATE_NEEDS_UPDATE};
	snprintf(error->message, sizeof(error->message),
			 "this program needs version %ld of the lockfence extension, and the database has %s",
			 needed, found);
	if (major_of(found) < needed)
		snprintf(error->hint, sizeof(error->hint),
				 "install version %ld on the server, restart it, and have a superuser run: "
				 "ALTER EXTENSION lockfence UPDATE;",
				 needed);
	else
		snprintf(error->hint, sizeof(error->hint), "install version %ld of the lockfence program",
				 major_of(found));
	return DB_REFUSED;
}

DbStatus
db_check_version(Db *db, const DbLimit *limit, DbError *error)
{
	static const char sql[] = "SELECT extversion FROM pg_catalog.pg_extension"
							  " WHERE extname = 'lockfence'";
	PGresult *installed = NULL;
	DbStatus status = db_query(db, sql, 0, NULL, limit, &installed, error);

	if (status == DB_OK && PQntuples(installed) > 0)
	{
		const char *version = PQgetvalue(installed, 0, 0);

		if (major_of(version) == major_of(LOCKFENCE_VERSION))
			db->target->has_own_version = true;
		else
			status = refuse_version(version, error);
	}
	PQclear(installed);
	return status;
}
