/* Finding processes through Linux's /proc. */
#include "cli/run/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/system.h"

void
pid_list_add(PidList *list, pid_t pid)
{
	if (list->count == list->capacity)
	{
		list->capacity = 2 * list->capacity + 16;
		list->pids = allocated(realloc(list->pids, list->capacity * sizeof(pid_t)));
	}
	list->pids[list->count++] = pid;
}

bool
pid_list_has(const PidList *list, pid_t pid)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->pids[i] == pid)
			return true;
	return false;
}

bool
procfs_is_usable(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static PidList
list_directory(const char *path)
{
	DIR *directory = opendir(path);
	PidList list = {0};
	int64_t pid;

	if (directory == NULL)
		return list;
	for (const struct dirent *entry; (entry = readdir(directory)) != NULL;)
		if (parse_number(entry->d_name, INT_MAX, &pid))
			pid_list_add(&list, (pid_t) pid);
	closedir(directory);
	return list;
}

PidList
procfs_threads(pid_t process)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/task", (int) process);
	return list_directory(path);
}

static const char *
field_of(const char *status, const char *label)
{
	const char *found = strstr(status, label);

	return found != NULL ? found + strlen(label) : "";
}

/* Reading the shorter file "stat" would wait for a process that is stuck in an exec. */
static bool
read_status(pid_t pid, Process *process)
{
	char path[32];
	char text[512] = "";
	const char *name;
	char state;
	ssize_t size;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/status", (int) pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	size = read(fd, text, sizeof(text) - 1);
	close(fd);

	name = field_of(text, "Name:\t");
	state = *field_of(text, "\nState:\t");
	*process = (Process){.pid = pid,
						 .parent = (pid_t) strtol(field_of(text, "\nPPid:\t"), NULL, 10),
						 .tracer = (pid_t) strtol(field_of(text, "\nTracerPid:\t"), NULL, 10),
						 .has_exited = state == 'Z' || state == 'X'};
	snprintf(process->name, sizeof(process->name), "%.*s", (int) strcspn(name, "\n"), name);
	return size > 0;
}

static ProcessList
read_all_processes(void)
{
	PidList pids = list_directory("/proc");
	ProcessList all = {.processes = allocated(calloc(pids.count + 1, sizeof(Process)))};

	for (size_t i = 0; i < pids.count; i++)
		all.count += read_status(pids.pids[i], &all.processes[all.count]);
	free(pids.pids);
	return all;
}

/* A process whose first thread has exited looks like a zombie, while its other threads run. */
static bool
is_alive(const Process *process)
{
	PidList threads;

	if (!process->has_exited)
		return true;
	threads = procfs_threads(process->pid);
	free(threads.pids);
	return threads.count > 1;
}

/* Moves the children of parent to just behind the found ones, and returns their new count. */
static size_t
gather_children(ProcessList *all, size_t found, const Process *parent, const PidList *spared)
{
	for (size_t i = found; i < all->count; i++)
	{
		Process child = all->processes[i];

		if (child.parent != parent->pid || pid_list_has(spared, child.pid))
			continue;
		child.is_under_inner_run =
			parent->is_under_inner_run || strcmp(parent->name, WATCHDOG_NAME) == 0;
		all->processes[i] = all->processes[found];
		all->processes[found++] = child;
	}
	return found;
}

ProcessList
procfs_descendants(pid_t root, const PidList *spared)
{
	ProcessList list = read_all_processes();
	size_t found = gather_children(&list, 0, &(Process){.pid = root}, spared);

	for (size_t i = 0; i < found; i++)
		found = gather_children(&list, found, &list.processes[i], spared);

	list.count = 0;
	for (size_t i = 0; i < found; i++)
		if (is_alive(&list.processes[i]))
			list.processes[list.count++] = list.processes[i];
	return list;
}

bool
procfs_has_exited(pid_t thread)
{
	Process status;

	return !read_status(thread, &status) || status.has_exited;
}

bool
procfs_is_traced_by_watchdog(pid_t thread)
{
	Process status;

	return read_status(thread, &status) && read_status(status.tracer, &status) &&
		   strcmp(status.name, WATCHDOG_NAME) == 0;
}
