/* What lockfence run reads in the view of grants. */
#ifndef LOCKFENCE_CLI_RUN_GRANTS_H
#define LOCKFENCE_CLI_RUN_GRANTS_H

#include "cli/run/lease.h"

/* Sets the grace of a lease that was just granted.  If it cannot, see the lease's error. */
extern bool grants_read_grace(Lease *lease, const DbLimit *limit);

/*
 * The server's detail for a busy lock gives the time left of the lease, which
 * says nothing of when the job will be done.  This puts in its place since when
 * the lock is held, if that can be found out.
 */
extern void grants_describe_obstacle(Lease *lease, const DbLimit *limit);

#endif
