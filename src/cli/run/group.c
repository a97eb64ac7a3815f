/*
 * The command and the processes that it starts.
 *
 * On Linux they are the descendants of the watchdog, whatever their process
 * group or session.  Orphans are re-parented to the watchdog, so none drops out
 * of that tree.  Elsewhere they are the command's process group.
 *
 * Without a terminal the command leads a process group, which can be signalled
 * in one step.  But a terminal serves only one process group at a time, and a
 * script or a pager around lockfence run needs its keys and signals as much as
 * the command does.  So at a terminal the command stays in the process group
 * that the shell made, as under flock.
 *
 * The command of an inner lockfence run is suspended and killed with the rest.
 * Any other signal is left to that run to pass on.  So none arrives twice, and
 * that command is not resumed while its own lease is in doubt.
 */
#include "cli/run/group.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "cli/common/system.h"
#include "cli/run/freezer.h"

#define MOST_NAMES 5

static bool
become_subreaper(void)
{
#ifdef __linux__
	return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
#else
	return false;
#endif
}

static bool
has_children(void)
{
	siginfo_t ignored;

	return waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static bool
has_unreaped_child(void)
{
	siginfo_t child = {0};

	return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid != 0;
}

/* A shell may start a process, such as a logger for our output, and then become lockfence. */
static void
note_bystanders(Group *group)
{
	ProcessList list = procfs_descendants(getpid(), &group->bystanders);

	for (size_t i = 0; i < list.count; i++)
		if (list.processes[i].parent == getpid())
			pid_list_add(&group->bystanders, list.processes[i].pid);
	free(list.processes);
}

bool
group_prepare(Group *group)
{
	int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK);

	/* Should the watchdog die, its descendants become ours. */
	bool is_subreaper = become_subreaper();

	*group = (Group){.kind = GROUP_OWN,
					 .is_tree = is_subreaper && procfs_is_usable(),
					 .home = getpgrp(),
					 .home_session = getsid(0),
					 .is_home_led_by_run = getpgrp() == getpid()};
	if (group->is_tree && has_children())
		note_bystanders(group);
	if (terminal >= 0)
	{
		group->kind = group->is_tree ? GROUP_SHARED : GROUP_DETACHED;
		close(terminal);
	}
	return open_pipe(group->tripwire) && open_pipe(group->home_tripwire);
}

/*
 * The watchdog's death orphans a group of its own, and the kernel continues a
 * suspended orphan.  With this end closed, the tripwire kills it first.
 */
void
group_set_up_run(Group *group, pid_t watchdog)
{
	group->root = watchdog;
	close(group->tripwire[1]);
}

/* What is aimed at lockfence run's group must miss the watchdog, once there is a command. */
void
group_set_up_watchdog(Group *group)
{
	group->root = getpid();
	group->bystanders.count = 0;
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

void
group_disown_daemons(void)
{
#ifdef __linux__
	prctl(PR_SET_CHILD_SUBREAPER, 0);
#endif
}

void
group_free(Group *group)
{
	close(group->tripwire[0]);
	close(group->home_tripwire[0]);
	close(group->home_tripwire[1]);
	free(group->bystanders.pids);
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
	group->process_group = command;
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

static bool
is_daemon(const Group *group, pid_t pid)
{
	pid_t session = getsid(pid);

	return session != group->home_session && session != group->command;
}

static ProcessList
find_members(const Group *group)
{
	ProcessList list = {0};
	size_t found = 0;

	if (group->is_tree)
		list = procfs_descendants(group->root, &group->bystanders);
	for (size_t i = 0; i < list.count; i++)
		if (!group->spares_daemons || !is_daemon(group, list.processes[i].pid))
			list.processes[found++] = list.processes[i];
	list.count = found;
	return list;
}

/* Returns 0, or the errno with which a signal for it would fail. */
static int
probe_process_group(const Group *group)
{
	if (group->process_group == 0)
		return ESRCH;
	return kill(-group->process_group, 0) == 0 ? 0 : errno;
}

/* Members elsewhere may outlast it by a whole grace, in which its number can be given out again. */
void
group_forget_empty_process_group(Group *group)
{
	if (group->command_is_reaped && probe_process_group(group) == ESRCH)
		group->process_group = 0;
}

static void
signal_process_group(const Group *group, int signal_number)
{
	if (group->kind == GROUP_SHARED || group->process_group == 0)
		return;
	kill(-group->process_group, signal_number);

	/* The command itself may have moved to another process group. */
	if (!group->is_tree && !group->command_is_reaped && getpgid(group->command) != group->command)
		kill(group->command, signal_number);
}

/* Any other signal means what the command says, and could kill a program that it set apart. */
static bool
concerns_everyone(int signal_number)
{
	return signal_number == SIGINT || signal_number == SIGQUIT || signal_number == SIGTERM ||
		   signal_number == SIGTSTP || signal_number == SIGCONT;
}

/* The signal to send to one member, or 0 if it gets it in another way or not at all. */
static int
signal_for_member(const Group *group, const Process *member, int signal_number, bool was_typed)
{
	pid_t its_group = getpgid(member->pid);

	if (member->is_under_inner_run)
		return 0;
	if (its_group == group->process_group)
		return group->kind == GROUP_SHARED ? signal_number : 0;
	if (its_group == group->home)
		return was_typed ? 0 : signal_number;

	/* The kernel discards SIGTSTP for a daemon.  An inner watchdog has a lease to enforce. */
	if (signal_number == SIGTSTP && is_daemon(group, member->pid))
		return strcmp(member->name, WATCHDOG_NAME) == 0 ? 0 : SIGSTOP;
	return concerns_everyone(signal_number) || member->pid == group->command ? signal_number : 0;
}

/* The members are listed first, so that what the command starts in order to clean up is spared. */
void
group_signal(const Group *group, int signal_number, bool was_typed)
{
	ProcessList members = find_members(group);

	signal_process_group(group, signal_number);
	for (size_t i = 0; i < members.count; i++)
	{
		const Process *member = &members.processes[i];
		int its_signal = signal_for_member(group, member, signal_number, was_typed);

		if (its_signal != 0)
			kill(member->pid, its_signal);
	}
	free(members.processes);
}

static ProcessList
stop_members(const Group *group)
{
	ProcessList members = find_members(group);

	for (size_t i = 0; i < members.count; i++)
		kill(members.processes[i].pid, SIGSTOP);
	return members;
}

/*
 * Parents are stopped first, so that no script goes on to its next line.  They
 * are killed last, because the kernel continues a process group that is orphaned.
 */
void
group_kill(const Group *group)
{
	ProcessList members;

	signal_process_group(group, SIGKILL);
	members = stop_members(group);
	for (size_t i = members.count; i > 0; i--)
		kill(members.processes[i - 1].pid, SIGKILL);
	free(members.processes);
}

bool
group_is_empty(const Group *group)
{
	int refusal = probe_process_group(group);
	ProcessList members;

	/* The mount option hidepid keeps other users' processes out of /proc. */
	if (!group->is_tree || refusal == EPERM)
		return refusal == ESRCH;
	if (!has_children())
		return true;
	if (!group->spares_daemons && group->bystanders.count == 0)
		return false;

	members = find_members(group);
	free(members.processes);

	/* A member that exited during the search may have forked first. */
	return members.count == 0 && !has_unreaped_child();
}

GroupNames
group_names(const Group *group)
{
	ProcessList members = find_members(group);
	GroupNames names;
	size_t length = 0;

	snprintf(names.text, sizeof(names.text), "process group %d", (int) group->command);
	for (size_t i = 0; i < members.count && i < MOST_NAMES; i++)
		length += (size_t) snprintf(names.text + length, sizeof(names.text) - length,
									"%s%.16s (pid %d)", i > 0 ? ", " : "",
									members.processes[i].name, (int) members.processes[i].pid);
	if (members.count > MOST_NAMES)
		snprintf(names.text + length, sizeof(names.text) - length, " and %zu more",
				 members.count - MOST_NAMES);
	free(members.processes);
	return names;
}

/* The second round catches what was forked during the first. */
void
group_pause(const Group *group)
{
	signal_process_group(group, SIGSTOP);
	for (int round = 0; round < 2; round++)
		free(stop_members(group).processes);
}

bool
group_suspend(const Group *group)
{
	bool allowed = true;

	if (group->kind != GROUP_SHARED)
	{
		group_pause(group);
		return true;
	}
	for (bool found_new = true; allowed && found_new;)
	{
		ProcessList members = find_members(group);

		found_new = false;
		allowed = freezer_freeze(&members, &found_new);
		free(members.processes);
	}
	return allowed;
}

void
group_resume(const Group *group)
{
	if (group->kind == GROUP_SHARED)
	{
		ProcessList members = find_members(group);

		/* These stay stopped when they are let go, until their own run continues them. */
		for (size_t i = 0; i < members.count; i++)
			if (members.processes[i].is_under_inner_run)
				kill(members.processes[i].pid, SIGSTOP);
		free(members.processes);
		freezer_thaw();
	}
	group_signal(group, SIGCONT, false);
}
