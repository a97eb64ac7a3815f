/* One lockfence run inside another. */
#ifndef LOCKFENCE_CLI_RUN_NESTING_H
#define LOCKFENCE_CLI_RUN_NESTING_H

#include "cli/run/lease.h"

/* The grants of the runs that enclose a process. */
#define NESTING_VARIABLE "LOCKFENCE_ENCLOSING"

/* The value of that variable for a command under this grant, for the caller to free. */
extern char *nesting_add_grant(const char *token, const char *holder);

/*
 * For a request that has this place in the queue: whether it is waiting for an
 * enclosing run.  If so, it has told the user.
 */
extern Answer nesting_would_deadlock(Lease *lease, int place, const DbLimit *limit);

#endif
