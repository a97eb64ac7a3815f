/* Holding processes still in a way that SIGCONT does not undo. */
#ifndef LOCKFENCE_CLI_RUN_FREEZER_H
#define LOCKFENCE_CLI_RUN_FREEZER_H

#include "cli/run/procfs.h"

/*
 * Freezes each thread of these descendants that is not frozen yet, and sets
 * *found_new if there was one.  False if the system does not allow it.
 */
extern bool freezer_freeze(const ProcessList *list, bool *found_new);

/* A thread that was still in a system call stops later, with SIGCHLD: call this again then. */
extern void freezer_thaw(void);

#endif
