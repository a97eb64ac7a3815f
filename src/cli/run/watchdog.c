/*
 * The watchdog: the parent of the command, and the one that stops it in time.
 *
 * It never touches the network and writes no messages, so nothing can hold it
 * up, and it has a process group of its own, so nothing aimed at lockfence run
 * or at the command hits it.  It stops the command unless it keeps hearing
 * that the lease was extended.  Once it has sent SIGTERM, that is final.
 */
#include "cli/run/watchdog.h"

#include <errno.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/schedule.h"

/* Time for what the command leaves behind, such as a tee, to finish by itself. */
#define STRAGGLER_TIME 250

/* There is no event for a process group becoming empty. */
#define GROUP_POLL 10

/* What outlives SIGKILL this long is another user's, or stuck in the kernel. */
#define DYING_TIME 10000

typedef struct Watchdog
{
	const WatchdogSetup *setup;
	Terminal terminal;
	int orders; /* -1 once lockfence run is gone */
	pid_t group;
	Millis term_at; /* NEVER once sent */
	Millis kill_at;
	bool stopping;
	bool command_ended;
	Report outcome;
} Watchdog;

static int child_events[2];

static void
on_child_event(int signal_number)
{
	(void) signal_number;
	write_quietly(child_events[1], "", 1);
}

static void
report(const Watchdog *dog, Report note)
{
	write_quietly(dog->setup->reports, &note, sizeof(note));
}

static void
signal_group(const Watchdog *dog, int signal_number)
{
	kill(-dog->group, signal_number);

	/* The command itself may have moved to another group. */
	if (!dog->command_ended && getpgid(dog->group) != dog->group)
		kill(dog->group, signal_number);
}

static void
extend(Watchdog *dog, Millis sent_at)
{
	dog->term_at = sent_at + schedule_term_after(dog->setup->options->ttl);
	dog->kill_at = sent_at + schedule_kill_after(dog->setup->options->ttl);
}

/* Brings the end forward, never back. */
static void
stop_at(Watchdog *dog, Millis term_at, Millis grace)
{
	if (dog->term_at != NEVER)
		dog->term_at = millis_min(dog->term_at, term_at);
	dog->kill_at = millis_min(dog->kill_at, term_at + grace);
	dog->stopping = true;
}

static void
obey(Watchdog *dog, const Order *order)
{
	if (order->kind == ORDER_EXTEND && !dog->stopping)
		extend(dog, order->sent_at);
	else if (order->kind == ORDER_STOP)
		stop_at(dog, clock_now(), schedule_grace(dog->setup->options->ttl));
	else if (order->kind == ORDER_SIGNAL)
	{
		if (order->signal_number == SIGCONT)
			terminal_lend(&dog->terminal, dog->group);
		signal_group(dog, order->signal_number);
	}
}

static void
read_orders(Watchdog *dog)
{
	Order order;
	ssize_t size = -1;

	while (dog->orders >= 0 && (size = read(dog->orders, &order, sizeof(order))) > 0)
		obey(dog, &order);
	if (size == 0)
	{
		/* lockfence run was killed outright, and the command shares its fate. */
		dog->orders = -1;
		dog->term_at = NEVER;
		stop_at(dog, clock_now(), 0);
	}
}

static void
command_suspended(Watchdog *dog, int signal_number)
{
	bool had_terminal;

	if (signal_number == SIGTTIN || signal_number == SIGTTOU)
	{
		dog->terminal.wanted = true;
		if (terminal_lend(&dog->terminal, dog->group))
		{
			signal_group(dog, SIGCONT);
			return;
		}
	}

	/* A SIGSTOP from elsewhere is not job control: its sender will continue the command alone. */
	if (signal_number == SIGSTOP || dog->stopping)
		return;
	had_terminal = terminal_take_back(&dog->terminal, dog->group);
	report(dog, (Report){REPORT_SUSPENDED, signal_number, .had_terminal = had_terminal});
}

static void
command_ended(Watchdog *dog, int status)
{
	dog->command_ended = true;
	dog->outcome.by_signal = WIFSIGNALED(status);
	dog->outcome.value =
		WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
	dog->outcome.was_stopped = dog->term_at == NEVER;
	stop_at(dog, clock_now() + STRAGGLER_TIME, schedule_grace(dog->setup->options->ttl));
}

static void
reap_children(Watchdog *dog)
{
	pid_t child;
	int status;

	drain_pipe(child_events[0]);
	while ((child = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0)
	{
		if (child == dog->group && WIFSTOPPED(status))
			command_suspended(dog, WSTOPSIG(status));
		else if (child == dog->group)
			command_ended(dog, status);
	}
}

static void
enforce_deadlines(Watchdog *dog)
{
	Millis now = clock_now();

	if (now >= dog->term_at)
	{
		if (!dog->stopping)
			report(dog, (Report){.kind = REPORT_EXPIRING});
		dog->stopping = true;
		dog->term_at = NEVER;

		/* A suspended command is woken to clean up, but only within the lease. */
		if (now < dog->kill_at)
		{
			signal_group(dog, SIGTERM);
			signal_group(dog, SIGCONT);
		}
	}
	if (now >= dog->kill_at)
		signal_group(dog, SIGKILL);
}

static ReportKind
supervise(Watchdog *dog)
{
	for (;;)
	{
		struct pollfd fds[] = {{dog->orders, POLLIN, 0}, {child_events[0], POLLIN, 0}};

		poll_until(fds, COUNT_OF(fds), dog->stopping ? clock_now() + GROUP_POLL : dog->term_at);
		reap_children(dog);
		if (dog->command_ended && kill(-dog->group, 0) != 0 && errno == ESRCH)
			return REPORT_ENDED;
		read_orders(dog);
		enforce_deadlines(dog);
		if (dog->command_ended && clock_now() >= dog->kill_at + DYING_TIME)
			return REPORT_STUCK;
	}
}

static ReportKind
run_command(Watchdog *dog, const Order *start)
{
	ReportKind ending;

	extend(dog, start->sent_at);
	if (clock_now() >= dog->term_at)
	{
		report(dog, (Report){.kind = REPORT_EXPIRING});
		dog->outcome.was_stopped = true;
		return REPORT_ENDED;
	}

	dog->group = fork();
	if (dog->group == 0)
		command_exec(dog->setup, start->token);
	if (dog->group < 0)
	{
		message("could not start the command: %s", strerror(errno));
		dog->outcome.value = EXIT_SYSTEM;
		return REPORT_ENDED;
	}
	setpgid(dog->group, dog->group);

	ending = supervise(dog);
	dog->outcome.had_terminal = terminal_take_back(&dog->terminal, dog->group);

	/* A pager further down the pipeline was suspended if it wanted the terminal meanwhile. */
	if (dog->outcome.had_terminal)
		kill(-dog->terminal.home, SIGCONT);
	return ending;
}

static bool
become_watchdog(void)
{
	struct sigaction action = {.sa_handler = on_child_event, .sa_flags = SA_RESTART};
	sigset_t child_signal;

	setpgid(0, 0);
#ifdef __linux__
	prctl(PR_SET_NAME, "lease-watchdog");

	/* Zombies count as members of the group, and a container's init may never reap them. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
#endif
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	return open_pipe(child_events) && sigaction(SIGCHLD, &action, NULL) == 0 &&
		   sigprocmask(SIG_UNBLOCK, &child_signal, NULL) == 0;
}

void
watchdog_main(const WatchdogSetup *setup)
{
	Watchdog dog = {.setup = setup, .terminal = setup->terminal, .orders = setup->orders};
	struct pollfd orders = {setup->orders, POLLIN, 0};
	Order start;

	if (become_watchdog() && poll_until(&orders, 1, NEVER) > 0 &&
		read(setup->orders, &start, sizeof(start)) == sizeof(start))
	{
		dog.outcome.kind = run_command(&dog, &start);
		report(&dog, dog.outcome);
	}
	progress_remove(setup->progress);
	_exit(EXIT_OK);
}
