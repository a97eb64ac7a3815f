/* Finding processes through Linux's /proc. */
#ifndef LOCKFENCE_CLI_RUN_PROCFS_H
#define LOCKFENCE_CLI_RUN_PROCFS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* What a watchdog calls itself.  An enclosing lockfence run knows it by this name. */
#define WATCHDOG_NAME "lease-watchdog"

/* Starts out zeroed.  Its owner frees pids. */
typedef struct PidList
{
	pid_t *pids;
	size_t count;
	size_t capacity;
} PidList;

typedef struct Process
{
	pid_t pid;
	pid_t parent;
	pid_t tracer; /* 0 if there is none */
	bool has_exited;
	bool is_under_inner_run; /* it descends from the watchdog of another lockfence run */
	char name[32];
} Process;

/* Its owner frees processes. */
typedef struct ProcessList
{
	Process *processes;
	size_t count;
} ProcessList;

extern void pid_list_add(PidList *list, pid_t pid);
extern bool pid_list_has(const PidList *list, pid_t pid);

/* Whether there is a /proc that counts processes as this one does. */
extern bool procfs_is_usable(void);

/*
 * The live descendants of root, each after its parent.  Those in spared are left
 * out, with their own descendants.  A process that forks meanwhile may have a
 * child that only the next call finds.
 */
extern ProcessList procfs_descendants(pid_t root, const PidList *spared);
extern PidList procfs_threads(pid_t process);

/* Whether it is gone, or a zombie. */
extern bool procfs_has_exited(pid_t thread);
extern bool procfs_is_traced_by_watchdog(pid_t thread);

#endif
