/*
 * The command as lockfence run sees it: through its watchdog.
 *
 * Someone may have stopped the watchdog.  So it is continued whenever it has
 * something to do, and if it still misses a deadline this process acts itself.
 */
#include "cli/run/job.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common/system.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

#define BACK_UP_AGAIN_AFTER 100

/* Not in the Job, because a signal handler uses them. */
static volatile sig_atomic_t orders_fd = -1;
static volatile sig_atomic_t watchdog; /* 0 once it is gone */

bool
job_prepare(Job *job, const RunOptions *options, Progress *progress)
{
	WatchdogSetup setup = {.options = options, .progress = progress};
	int orders[2];
	int reports[2];
	sigset_t all;

	if (!open_pipe(orders) || !open_pipe(reports) || !group_prepare(&setup.group))
		return false;
	setup.orders = orders[0];
	setup.reports = reports[1];

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &setup.signal_mask);
	*job =
		(Job){.group = setup.group, .reports = reports[0], .ttl = options->ttl, .kill_at = NEVER};
	watchdog = fork();
	if (watchdog == 0)
	{
		signals_restore();
		close(orders[1]);
		close(reports[0]);
		watchdog_main(&setup);
	}
	sigprocmask(SIG_SETMASK, &setup.signal_mask, NULL);
	if (watchdog < 0)
		return false;

	group_set_up_run(&job->group, watchdog);
	close(orders[0]);
	close(reports[1]);
	orders_fd = orders[1];
	return true;
}

static void
wake_watchdog(void)
{
	if (watchdog > 0)
		kill(watchdog, SIGCONT);
}

static void
send_order(const void *order)
{
	write_quietly(orders_fd, order, sizeof(Order));
	wake_watchdog();
}

static void
pass_signal_on(int signal_number, bool was_typed)
{
	send_order(
		&(Order){.kind = ORDER_SIGNAL, .signal_number = signal_number, .was_typed = was_typed});
}

bool
job_start(Job *job, const char *token, Millis sent_at, Millis grace)
{
	Order order = {.kind = ORDER_START, .sent_at = sent_at, .grace = grace};

	job->sent_at = sent_at;
	snprintf(order.token, sizeof(order.token), "%s", token);
	return signals_relay_after(send_order, &order, pass_signal_on);
}

void
job_extend(Job *job, Millis sent_at)
{
	/* The watchdog keeps this back until the lease allows the group to run. */
	if (job->was_paused_here)
		pass_signal_on(SIGCONT, false);
	job->was_paused_here = false;
	job->sent_at = sent_at;
	send_order(&(Order){.kind = ORDER_EXTEND, .sent_at = sent_at});
}

void
job_stop(Job *job)
{
	job->kill_at = millis_min(clock_now() + schedule_cleanup_time(job->ttl),
							  job->sent_at + schedule_kill_after(job->ttl));
	send_order(&(Order){.kind = ORDER_STOP});
}

Millis
job_back_up_watchdog(Job *job)
{
	bool is_stopping = job->kill_at != NEVER;
	Millis due = is_stopping ? job->kill_at : job->sent_at + schedule_term_after(job->ttl);
	Millis last_moment = is_stopping ? due : job->sent_at + schedule_kill_after(job->ttl);
	Millis now = clock_now();

	if (now < due)
		return due;
	wake_watchdog();
	if (job->is_suspended && !is_stopping)
		return NEVER;
	if (now < last_moment)
		return last_moment;

	if (job->group.command != 0 && is_stopping)
	{
		group_kill(&job->group);
		job->was_killed_here = true;
	}
	else if (job->group.command != 0)
	{
		group_pause(&job->group);
		job->was_paused_here = true;
	}
	return clock_now() + BACK_UP_AGAIN_AFTER;
}

/* Once the watchdog has been waited for, the group's orphans are this process's children. */
static void
kill_orphans(Group *group)
{
	Millis give_up_at = clock_now() + DYING_TIME;

	group->root = getpid();
	while (!group_is_empty(group) && clock_now() < give_up_at)
	{
		group_kill(group);
		poll_until(NULL, 0, clock_now() + GROUP_POLL);
		while (waitpid(-1, NULL, WNOHANG) > 0)
			continue;
	}
}

static void
await_watchdog(void)
{
	pid_t pid = watchdog;

	wake_watchdog();
	watchdog = 0;
	if (pid > 0)
		waitpid(pid, NULL, 0);
}

ReadResult
job_read_report(Job *job, Report *report)
{
	ssize_t size = read(job->reports, report, sizeof(*report));

	if (size == 0)
	{
		await_watchdog();
		if (job->group.command != 0)
			kill_orphans(&job->group);
		group_disarm(&job->group);
		return READ_WATCHDOG_DIED;
	}
	if (size != sizeof(*report))
		return READ_NOTHING;

	if (report->kind == REPORT_STARTED)
		job->group.command = job->group.process_group = report->value;
	else if (report->kind == REPORT_SUSPENDED || report->kind == REPORT_RESUMED)
		job->is_suspended = report->kind == REPORT_SUSPENDED;
	else if (report->kind == REPORT_EXITED)
	{
		/* Only the watchdog sees when the process group empties and its number is free. */
		if (job->group.is_tree)
			job->group.process_group = 0;
		job->has_exited = true;
		send_order(&(Order){.kind = ORDER_EXIT_SEEN});
	}
	report->was_stopped |= job->was_killed_here;
	return READ_REPORT;
}

void
job_finish(Job *job)
{
	int fd = orders_fd;

	group_disown_daemons();
	orders_fd = -1;
	close(fd);
	await_watchdog();
	close(job->reports);
	group_free(&job->group);
}
