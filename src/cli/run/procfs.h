/* Finding processes through Linux's /proc. */
#ifndef LOCKFENCE_CLI_RUN_PROCFS_H
#define LOCKFENCE_CLI_RUN_PROCFS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Starts out zeroed.  Its owner frees pids. */
typedef struct PidList
{
	pid_t *pids;
	size_t count;
	size_t capacity;
} PidList;

extern void pid_list_add(PidList *list, pid_t pid);

/* Whether there is a /proc that counts processes as this one does. */
extern bool procfs_is_usable(void);

extern PidList procfs_processes(void);
extern PidList procfs_threads(pid_t process);

/* Whether it descends from the calling process. */
extern bool procfs_is_descendant(pid_t process);

/* Whether it is gone, or a zombie. */
extern bool procfs_has_exited(pid_t thread);

#endif
