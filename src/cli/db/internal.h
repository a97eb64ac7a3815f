/* What the files of this folder share with each other. */
#ifndef LOCKFENCE_CLI_DB_INTERNAL_H
#define LOCKFENCE_CLI_DB_INTERNAL_H

#include <stdatomic.h>

#include "cli/db/db.h"

/* How long a host is tried alone, in milliseconds. */
#define HEAD_START 200

/* libpq gives this failure no code.  The program asks for no translations. */
#define PASSED_OVER "server is in hot standby mode"

struct DbTarget
{
	Millis connect_time;
	int host_count;
	char **conninfos;			 /* a complete connection string for each host */
	atomic_int first_host;		 /* where the next connection starts looking */
	atomic_bool has_own_version; /* db_check_version has found the program's major version */
};

/* What a failure to connect says of the next try.  Of several hosts', the highest counts. */
typedef enum LoginFailure
{
	LOGIN_UNANSWERED, /* the host is down, or out of reach */
	LOGIN_REFUSED,	  /* the password, the role, the database or the TLS setup is wrong */
	LOGIN_PUT_OFF	  /* the host is a standby, is starting, or is full */
} LoginFailure;

/* login.c: may connect once more, and blocks as PQconnectdb() does.  That replaces conn's error. */
extern LoginFailure db_sort_login_failure(PGconn *conn);

/* Waits for events on fd: DB_OK, DB_TIMED_OUT or DB_INTERRUPTED. */
extern DbStatus db_wait(int fd, short events, const DbLimit *limit);

/* Fills in an error that did not come from the server.  Returns status. */
extern DbStatus db_fail(DbError *error, DbStatus status, const char *text);

#endif
