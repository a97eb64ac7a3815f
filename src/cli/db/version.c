/* Telling a server that is too old for an option from one that is broken. */
#include <stdio.h>

#include "cli/db/internal.h"

DbStatus
db_require_1_1(Db *db, const char *feature, const DbLimit *limit, DbError *error)
{
	PGresult *old = NULL;
	DbStatus status = db_query(db,
							   "SELECT extversion FROM pg_catalog.pg_extension"
							   " WHERE extname = 'lockfence' AND extversion LIKE '1.0.%'",
							   0, NULL, limit, &old, error);

	if (status == DB_OK && PQntuples(old) > 0)
	{
		status = DB_REFUSED;
		*error = (DbError){
			.status = status,
			.sqlstate = SQLSTATE_NEEDS_UPDATE,
			.hint =
				"once its files are installed, a superuser can update it with: ALTER EXTENSION lockfence UPDATE;"};
		snprintf(error->message, sizeof(error->message),
				 "%s needs lockfence 1.1.0 on the server, and the database has %s", feature,
				 PQgetvalue(old, 0, 0));
	}
	PQclear(old);
	return status;
}
