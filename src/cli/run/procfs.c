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

/* An ancestor that stays unreadable is another user's, under the mount option hidepid. */
#define MOST_CLIMBS 8

typedef struct Status
{
	char state;
	pid_t parent;
} Status;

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
procfs_processes(void)
{
	return list_directory("/proc");
}

PidList
procfs_threads(pid_t process)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/task", (int) process);
	return list_directory(path);
}

static bool
read_status(pid_t pid, Status *status)
{
	char path[32];
	char text[512] = "";
	const char *state;
	const char *parent;
	ssize_t size;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/status", (int) pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	size = read(fd, text, sizeof(text) - 1);
	close(fd);

	state = strstr(text, "\nState:\t");
	parent = strstr(text, "\nPPid:\t");
	if (size <= 0 || state == NULL || parent == NULL)
		return false;
	status->state = state[strlen("\nState:\t")];
	status->parent = (pid_t) strtol(parent + strlen("\nPPid:\t"), NULL, 10);
	return true;
}

bool
procfs_is_descendant(pid_t process)
{
	/* If an ancestor exits meanwhile, its children have a new parent: start again. */
	for (int climb = 0; climb < MOST_CLIMBS; climb++)
	{
		Status status = {.parent = process};

		while (read_status(status.parent, &status))
			if (status.parent == 0 || status.parent == getpid())
				return status.parent != 0;
	}
	return false;
}

bool
procfs_has_exited(pid_t thread)
{
	Status status;

	return !read_status(thread, &status) || status.state == 'Z' || status.state == 'X';
}
