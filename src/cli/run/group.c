/*
 * The command and the processes that it starts.
 *
 * A process group is the natural handle on them, but a terminal serves only one
 * process group at a time, and a script or a pager around lockfence run needs
 * its keys and signals as much as the command does.  So at a terminal the
 * command stays in the group that the shell made, as under flock, and its
 * processes are told from the others there by their descent from the watchdog.
 * Orphans are re-parented to the watchdog, so none drops out of that tree.
 *
 * Either way, a process that moves to another process group is let go.
 */
#include "cli/run/group.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "cli/common/system.h"
#include "cli/run/freezer.h"

/* Zombies count as members too, and a container's init may never reap them. */
static bool
become_subreaper(void)
{
#ifdef __linux__
	return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
#else
	return false;
#endif
}

bool
group_prepare(Group *group)
{
	int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK);

	/* Should the watchdog die, its descendants become ours. */
	bool is_subreaper = become_subreaper();

	*group =
		(Group){.kind = GROUP_OWN, .home = getpgrp(), .is_home_led_by_run = getpgrp() == getpid()};
	if (terminal >= 0)
	{
		group->kind = is_subreaper && procfs_is_usable() ? GROUP_SHARED : GROUP_DETACHED;
		close(terminal);
	}
	return open_pipe(group->tripwire) && open_pipe(group->home_tripwire);
}

/*
 * The watchdog's death orphans a group of its own, and the kernel continues a
 * suspended orphan.  With this end closed, the tripwire kills it first.
 */
void
group_set_up_run(const Group *group)
{
	close(group->tripwire[1]);
}

/* What is aimed at lockfence run's group must miss the watchdog, once there is a command. */
void
group_set_up_watchdog(const Group *group)
{
	become_subreaper();
	if (group->kind != GROUP_SHARED)
		setpgid(0, 0);
}

/*
 * If lockfence run and its watchdog are killed together, nobody is left to
 * kill the group, except Linux itself.  They alone hold the two ends of this
 * pipe, and when one end closes, the owner of the other is sent a signal.
 */
static void
arm_tripwire(const int ends[2], pid_t owner)
{
#ifdef F_SETSIG
	for (int i = 0; i < 2; i++)
		if (fcntl(ends[i], F_SETOWN, owner) == 0 && fcntl(ends[i], F_SETSIG, SIGKILL) == 0)
			fcntl(ends[i], F_SETFL, O_ASYNC);
#else
	(void) ends;
	(void) owner;
#endif
}

void
group_disarm(const Group *group)
{
	for (int i = 0; i < 2; i++)
		fcntl(group->home_tripwire[i], F_SETFL, 0);
}

/*
 * The watchdog leaves the whole session: as a parent within it, it would make
 * the kernel honour Ctrl-Z where there is no shell to resume the job.
 */
static void
leave_shared_group(const Group *group)
{
	static const int keys[] = {SIGINT, SIGQUIT, SIGTSTP};
	sigset_t pending;

	setsid();

	/* What was typed just before the fork has missed the command. */
	sigpending(&pending);
	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (sigismember(&pending, keys[i]))
			kill(group->command, keys[i]);
}

void
group_adopt(Group *group, pid_t command)
{
	group->command = command;
	if (group->kind == GROUP_OWN)
		setpgid(command, command);
	else if (group->kind == GROUP_SHARED)
	{
		leave_shared_group(group);

		/* A group that another process leads holds our caller, and is spared. */
		arm_tripwire(group->home_tripwire, group->is_home_led_by_run ? -group->home : command);
	}
	arm_tripwire(group->tripwire, -command);
}

/* Outside the session it can use the streams that it inherits, whoever has the terminal. */
void
group_enter(const Group *group)
{
	if (group->kind == GROUP_DETACHED)
		setsid();
}

/* Of a shared group.  The command counts wherever it goes, and so does a group that it makes. */
static PidList
find_members(const Group *group)
{
	PidList list = procfs_processes();
	size_t found = 0;

	for (size_t i = 0; i < list.count; i++)
	{
		pid_t pid = list.pids[i];
		pid_t its_group = getpgid(pid);

		if ((its_group == group->home || its_group == group->command || pid == group->command) &&
			procfs_is_descendant(pid))
			list.pids[found++] = pid;
	}
	list.count = found;
	return list;
}

void
group_signal(const Group *group, int signal_number, bool was_typed)
{
	if (group->kind == GROUP_SHARED)
	{
		PidList members = find_members(group);

		for (size_t i = 0; i < members.count; i++)
			if (!was_typed || getpgid(members.pids[i]) != group->home)
				kill(members.pids[i], signal_number);
		free(members.pids);
		return;
	}
	kill(-group->command, signal_number);

	/* The command itself may have moved to another group. */
	if (!group->command_is_reaped && getpgid(group->command) != group->command)
		kill(group->command, signal_number);
}

bool
group_is_empty(const Group *group)
{
	size_t count = 0;

	if (group->kind != GROUP_SHARED)
		return kill(-group->command, 0) != 0 && errno == ESRCH;

	/* A member that forks and exits during one search shows in the next. */
	for (int search = 0; search < 2 && count == 0; search++)
	{
		PidList members = find_members(group);

		count = members.count;
		free(members.pids);
	}
	return count == 0;
}

bool
group_suspend(const Group *group)
{
	bool allowed = true;

	if (group->kind != GROUP_SHARED)
	{
		group_signal(group, SIGSTOP, false);
		return true;
	}
	for (bool found_new = true; allowed && found_new;)
	{
		PidList members = find_members(group);

		found_new = false;
		allowed = freezer_freeze(&members, &found_new);
		free(members.pids);
	}
	return allowed;
}

void
group_resume(const Group *group)
{
	if (group->kind == GROUP_SHARED)
		freezer_thaw();
	group_signal(group, SIGCONT, false);
}
