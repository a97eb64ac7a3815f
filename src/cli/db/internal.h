/* What the files of this folder share with each other. */
#ifndef LOCKFENCE_CLI_DB_INTERNAL_H
#define LOCKFENCE_CLI_DB_INTERNAL_H

#include <stdatomic.h>

#include "cli/db/db.h"

/* How long a host is tried alone, in milliseconds. */
#define HEAD_START 200

struct DbTarget
{
	Millis connect_time;
	int host_count;
	char **conninfos;			 /* a complete connection string for each host */
	atomic_int first_host;		 /* where the next connection starts looking */
	atomic_bool has_own_version; /* db_check_version has found the program's major version */
	_Atomic(Millis) next_look;	 /* when a queued call may next check which host is the primary */
};

/* Waits for events on fd: DB_OK, DB_TIMED_OUT or DB_INTERRUPTED. */
extern DbStatus db_wait(int fd, short events, const DbLimit *limit);

/* Fills in an error that did not come from the server.  Returns status. */
extern DbStatus db_fail(DbError *error, DbStatus status, const char *text);

#endif
