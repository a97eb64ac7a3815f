/* Reading from a standby when there is no primary. */
#include <stdlib.h>
#include <string.h>

#include "cli/common/system.h"
#include "cli/db/internal.h"

static DbTarget *
standbys_of(const DbTarget *primary)
{
	DbTarget *target = allocated(calloc(1, sizeof(DbTarget)));

	target->connect_time = primary->connect_time;
	target->host_count = primary->host_count;
	target->conninfos = allocated(calloc((size_t) target->host_count, sizeof(char *)));
	for (int host = 0; host < target->host_count; host++)
		target->conninfos[host] =
			format_text("%s target_session_attrs=standby", primary->conninfos[host]);
	return target;
}

DbStatus
db_fall_back_to_standby(Db *db, const DbLimit *limit, DbError *error)
{
	/* Like any target it is never freed; static, so not a leak. */
	static DbTarget *volatile standbys;
	DbError ignored;

	if (strstr(error->message, PASSED_OVER) == NULL)
		return error->status;
	db->target = standbys = standbys_of(db->target);
	return db_connect(db, limit, &ignored) == DB_OK ? DB_OK : error->status;
}
