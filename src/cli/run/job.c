/* The command as lockfence run sees it: through its watchdog. */
#include "cli/run/job.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common/system.h"
#include "cli/run/signals.h"

/* Not in the Job, because a signal handler writes to it. */
static volatile sig_atomic_t orders_fd = -1;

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
	*job = (Job){.watchdog = fork(), .reports = reports[0], .group = setup.group};
	if (job->watchdog == 0)
	{
		close(orders[1]);
		close(reports[0]);
		watchdog_main(&setup);
	}
	sigprocmask(SIG_SETMASK, &setup.signal_mask, NULL);
	if (job->watchdog < 0)
		return false;

	group_set_up_run(&job->group);
	close(orders[0]);
	close(reports[1]);
	orders_fd = orders[1];
	return true;
}

static void
send_order(const void *order)
{
	write_quietly(orders_fd, order, sizeof(Order));
}

static void
pass_signal_on(int signal_number, bool was_typed)
{
	send_order(
		&(Order){.kind = ORDER_SIGNAL, .signal_number = signal_number, .was_typed = was_typed});
}

bool
job_start(const char *token, Millis sent_at)
{
	Order order = {.kind = ORDER_START, .sent_at = sent_at};

	snprintf(order.token, sizeof(order.token), "%s", token);
	return signals_relay_after(send_order, &order, pass_signal_on);
}

void
job_extend(Millis sent_at)
{
	send_order(&(Order){.kind = ORDER_EXTEND, .sent_at = sent_at});
}

void
job_stop(void)
{
	send_order(&(Order){.kind = ORDER_STOP});
}

/* With the watchdog gone, the group's orphans are this process's children. */
static void
kill_group(const Group *group)
{
	Millis give_up_at = clock_now() + DYING_TIME;

	while (!group_is_empty(group) && clock_now() < give_up_at)
	{
		group_signal(group, SIGKILL, false);
		poll_until(NULL, 0, clock_now() + GROUP_POLL);
		while (waitpid(-1, NULL, WNOHANG) > 0)
			continue;
	}
}

ReadResult
job_read_report(Job *job, Report *report)
{
	ssize_t size = read(job->reports, report, sizeof(*report));

	if (size == 0)
	{
		if (job->group.command != 0)
			kill_group(&job->group);
		group_disarm(&job->group);
		return READ_WATCHDOG_DIED;
	}
	if (size != sizeof(*report))
		return READ_NOTHING;
	if (report->kind == REPORT_STARTED)
		job->group.command = report->value;
	return READ_REPORT;
}

void
job_finish(Job *job)
{
	int fd = orders_fd;

	orders_fd = -1;
	close(fd);
	waitpid(job->watchdog, NULL, 0);
	close(job->reports);
}
