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

	/* The tripwire stays open for as long as this process lives. */
	if (!open_pipe(orders) || !open_pipe(reports) || !open_pipe(setup.tripwire))
		return false;
	setup.orders = orders[0];
	setup.reports = reports[1];
	setup.terminal = terminal_open();

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &setup.signal_mask);
	*job = (Job){.watchdog = fork(), .reports = reports[0], .terminal = setup.terminal};
	if (job->watchdog == 0)
	{
		close(orders[1]);
		close(reports[0]);
		watchdog_main(&setup);
	}
	sigprocmask(SIG_SETMASK, &setup.signal_mask, NULL);
	if (job->watchdog < 0)
		return false;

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

bool
job_start(const char *token, Millis sent_at)
{
	Order order = {.kind = ORDER_START, .sent_at = sent_at};

	snprintf(order.token, sizeof(order.token), "%s", token);
	return signals_relay_after(send_order, &order, job_signal);
}

void
job_extend(Millis sent_at)
{
	send_order(&(Order){.kind = ORDER_EXTEND, .sent_at = sent_at});
}

void
job_signal(int signal_number)
{
	send_order(&(Order){.kind = ORDER_SIGNAL, .signal_number = signal_number});
}

void
job_stop(void)
{
	send_order(&(Order){.kind = ORDER_STOP});
}

ReadResult
job_read_report(Job *job, Report *report)
{
	ssize_t size = read(job->reports, report, sizeof(*report));

	if (size == 0)
	{
		if (job->group != 0)
		{
			kill(-job->group, SIGKILL);
			terminal_take_back(&job->terminal, job->group);
		}
		return READ_WATCHDOG_DIED;
	}
	if (size != sizeof(*report))
		return READ_NOTHING;
	if (report->kind == REPORT_STARTED)
		job->group = report->value;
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
	terminal_close(&job->terminal);
}
