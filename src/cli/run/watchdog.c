/*
 * The watchdog: the parent of the command, and the one that stops it in time.
 *
 * It never touches the network and writes no messages, so nothing can hold it
 * up, and it has a process group of its own, so nothing aimed at lockfence run
 * or at the command hits it.  It stops the command unless it keeps hearing
 * that the lease was extended.
 *
 *		RUNNING  <---->  SUSPENDED		only with grace
 *			|				|
 *			| SIGTERM,		| SIGKILL alone, as the lease may be over
 *			| SIGKILL		|
 *			+--> STOPPING <-+			which is final
 *
 * The command's exit changes no phase.  What it leaves behind goes on under the
 * same lease for a short time, and is then stopped.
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
#include "cli/run/freezer.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

/* Time for what the command leaves behind, such as a tee, to finish by itself. */
#define LEFTOVER_TIME 5000

/* There is no event for a leftover becoming a daemon. */
#define LEFTOVER_POLL 50

/* The longest that a stray SIGCONT lets part of a suspended group run. */
#define SUSPEND_AGAIN_AFTER 100

/* Another user's command may outlive SIGKILL for hours, and each try reads all of /proc. */
#define KILL_SLOWLY_AFTER 1000
#define SLOW_KILL_POLL 500

typedef enum Phase
{
	PHASE_RUNNING,
	PHASE_SUSPENDED,
	PHASE_STOPPING
} Phase;

typedef struct Watchdog
{
	const WatchdogSetup *setup;
	const RunOptions *options;
	Group group;
	int orders; /* -1 once lockfence run is gone */
	Phase phase;
	Millis term_at; /* when to suspend or send SIGTERM; NEVER once it is too late for either */
	Millis kill_at;
	Millis grace;
	Millis grace_ends_at;
	Millis leftovers_end_at; /* NEVER until the command has exited */
	bool is_end_abnormal;	 /* the command was told to stop, or was killed */
	bool is_exit_seen;		 /* ORDER_EXIT_SEEN has come */
	bool owes_continue;		 /* SIGCONT came while the lease was in doubt */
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
report(const Watchdog *dog, ReportKind kind, int value)
{
	const Report note = {.kind = kind, .value = value};

	write_quietly(dog->setup->reports, &note, sizeof(note));
}

static void
extend(Watchdog *dog, Millis sent_at)
{
	dog->term_at = sent_at + schedule_term_after(dog->options->ttl);
	dog->kill_at = sent_at + schedule_kill_after(dog->options->ttl);
	dog->grace_ends_at = sent_at + dog->options->ttl + dog->grace;

	/* The news of a renewal may itself be a lease old. */
	if (clock_now() >= dog->term_at)
		return;
	if (dog->phase == PHASE_SUSPENDED)
	{
		dog->phase = PHASE_RUNNING;
		if (dog->group.command_is_reaped)
			dog->leftovers_end_at = clock_now() + LEFTOVER_TIME;
		group_resume(&dog->group);
		report(dog, REPORT_RESUMED, 0);
	}
	else if (dog->owes_continue)
		group_signal(&dog->group, SIGCONT, false);
	dog->owes_continue = false;
}

/* Only a command that ends normally may leave daemons behind. */
static void
note_abnormal_end(Watchdog *dog)
{
	dog->is_end_abnormal = true;
	dog->group.spares_daemons = false;
}

static void
kill_now(Watchdog *dog)
{
	note_abnormal_end(dog);
	dog->phase = PHASE_STOPPING;
	dog->term_at = NEVER;
	dog->kill_at = clock_now();
}

/* Brings the end forward, never back. */
static void
begin_stopping(Watchdog *dog)
{
	Millis now = clock_now();

	if (dog->phase == PHASE_SUSPENDED)
		kill_now(dog);
	if (dog->term_at != NEVER)
		dog->term_at = now;
	dog->kill_at = millis_min(dog->kill_at, now + schedule_cleanup_time(dog->options->ttl));
	dog->phase = PHASE_STOPPING;
}

static void
pass_signal_on(Watchdog *dog, const Order *order)
{
	int number = order->signal_number;
	bool may_run = dog->phase != PHASE_SUSPENDED && clock_now() < dog->kill_at;

	if (signal_means_stop(number))
		note_abnormal_end(dog);

	/* Who wants the command gone should not have to wait for the database. */
	if (dog->phase == PHASE_SUSPENDED &&
		(number == SIGINT || number == SIGQUIT || number == SIGTERM))
	{
		report(dog, REPORT_INTERRUPTED, number);
		kill_now(dog);
	}
	else if (may_run || number != SIGCONT)
		group_signal(&dog->group, number, order->was_typed);
	else
		dog->owes_continue = true;
}

static void
read_orders(Watchdog *dog)
{
	Order order;
	ssize_t size = -1;

	while (dog->orders >= 0 && (size = read(dog->orders, &order, sizeof(order))) > 0)
	{
		if (order.kind == ORDER_EXTEND && dog->phase != PHASE_STOPPING)
			extend(dog, order.sent_at);
		else if (order.kind == ORDER_STOP)
		{
			note_abnormal_end(dog);
			begin_stopping(dog);
		}
		else if (order.kind == ORDER_EXIT_SEEN)
			dog->is_exit_seen = true;
		else if (order.kind == ORDER_SIGNAL)
			pass_signal_on(dog, &order);
	}
	if (size == 0)
	{
		/* lockfence run was killed outright, and the command shares its fate. */
		dog->orders = -1;
		kill_now(dog);
	}
}

static void
note_exit(Watchdog *dog, int status)
{
	dog->group.command_is_reaped = true;
	dog->outcome.value =
		WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
	dog->leftovers_end_at = clock_now() + LEFTOVER_TIME;
	if (WIFSIGNALED(status))
	{
		dog->outcome.fatal_signal = WTERMSIG(status);
		note_abnormal_end(dog);
	}
	if (!group_is_empty(&dog->group))
		report(dog, REPORT_EXITED, 0);
}

static void
reap_children(Watchdog *dog)
{
	pid_t child;
	int status;

	drain_pipe(child_events[0]);
	while ((child = waitpid(-1, &status, WNOHANG)) > 0)
		if (child == dog->group.command && !dog->group.command_is_reaped && !WIFSTOPPED(status))
			note_exit(dog, status);
	group_forget_empty_process_group(&dog->group);
}

static bool
suspend_group(const Watchdog *dog)
{
	bool allowed = group_suspend(&dog->group);

	if (!allowed)
		report(dog, REPORT_NOT_SUSPENDED, 0);
	return allowed;
}

static void
lease_is_ending(Watchdog *dog)
{
	dog->group.spares_daemons = false;
	if (dog->grace > 0 && suspend_group(dog))
	{
		dog->phase = PHASE_SUSPENDED;
		report(dog, REPORT_SUSPENDED, 0);
		return;
	}
	report(dog, REPORT_EXPIRING, 0);
	note_abnormal_end(dog);
	dog->phase = PHASE_STOPPING;
}

static void
advance_phase(Watchdog *dog)
{
	if (dog->phase == PHASE_RUNNING && clock_now() >= dog->term_at)
		lease_is_ending(dog);
	else if (dog->phase == PHASE_RUNNING && clock_now() >= dog->leftovers_end_at)
	{
		dog->outcome.leftovers = group_names(&dog->group);
		begin_stopping(dog);
	}
	else if (dog->phase == PHASE_SUSPENDED &&
			 (clock_now() >= dog->grace_ends_at || !suspend_group(dog)))
	{
		report(dog, REPORT_EXPIRING, 0);
		kill_now(dog);
	}
}

static void
go_on_stopping(Watchdog *dog)
{
	dog->outcome.was_stopped = *dog->outcome.leftovers.text == '\0';
	if (clock_now() >= dog->kill_at)
	{
		dog->term_at = NEVER;
		group_kill(&dog->group);
		return;
	}
	freezer_thaw();
	if (dog->term_at != NEVER)
	{
		/* A command that job control has suspended is woken to clean up. */
		dog->term_at = NEVER;
		group_signal(&dog->group, SIGTERM, false);
		group_signal(&dog->group, SIGCONT, false);
	}
}

static Millis
next_check(const Watchdog *dog)
{
	Millis now = clock_now();

	if (dog->phase == PHASE_SUSPENDED)
		return now + SUSPEND_AGAIN_AFTER;
	if (dog->phase == PHASE_STOPPING)
		return now + (now < dog->kill_at + KILL_SLOWLY_AFTER ? GROUP_POLL : SLOW_KILL_POLL);
	return millis_min(dog->term_at, dog->group.command_is_reaped ? now + LEFTOVER_POLL : NEVER);
}

/*
 * Ctrl-C can end the command before lockfence run has passed the news on, so its
 * answer is awaited.  While the lease is in doubt, the end may yet turn out abnormal.
 */
static bool
has_ended_normally(const Watchdog *dog)
{
	return dog->is_exit_seen && !dog->is_end_abnormal && dog->phase != PHASE_SUSPENDED;
}

static ReportKind
supervise(Watchdog *dog)
{
	for (;;)
	{
		struct pollfd fds[] = {{dog->orders, POLLIN, 0}, {child_events[0], POLLIN, 0}};

		poll_until(fds, COUNT_OF(fds), next_check(dog));
		reap_children(dog);
		read_orders(dog);
		dog->group.spares_daemons = has_ended_normally(dog);
		if (dog->group.command_is_reaped && group_is_empty(&dog->group))
			return REPORT_ENDED;

		advance_phase(dog);
		if (dog->phase == PHASE_RUNNING)
			freezer_thaw();
		else if (dog->phase == PHASE_STOPPING)
		{
			go_on_stopping(dog);
			if (dog->group.command_is_reaped && clock_now() >= dog->kill_at + DYING_TIME)
				return REPORT_STUCK;
		}
	}
}

/*
 * The child waits at a gate until it can be stopped by every means, and the
 * lease has been checked.  Returns the end of the gate that opens it, or -1.
 */
static int
fork_command(Watchdog *dog, const char *token)
{
	int gate[2];
	pid_t child = pipe(gate) == 0 ? fork() : -1;
	char go;

	if (child < 0)
		return -1;
	if (child == 0)
	{
		close(gate[1]);
		group_enter(&dog->group);
		if (read(gate[0], &go, 1) != 1)
			_exit(EXIT_LOCK_LOST);
		close(gate[0]);
		command_exec(dog->setup, token);
	}
	close(gate[0]);
	group_adopt(&dog->group, child);
	return gate[1];
}

static ReportKind
run_command(Watchdog *dog, const Order *start)
{
	int gate = fork_command(dog, start->token);

	if (gate < 0)
	{
		message("could not start the command: %s", strerror(errno));
		dog->outcome.value = EXIT_SYSTEM;
		return REPORT_ENDED;
	}
	dog->grace = start->grace;
	extend(dog, start->sent_at);
	if (clock_now() < dog->term_at)
	{
		report(dog, REPORT_STARTED, dog->group.command);
		write_quietly(gate, "", 1);
	}
	else
	{
		report(dog, REPORT_EXPIRING, 0);
		kill_now(dog);
	}
	close(gate);
	return supervise(dog);
}

static bool
become_watchdog(Group *group)
{
	struct sigaction action = {.sa_handler = on_child_event, .sa_flags = SA_RESTART};
	sigset_t child_signal;

	group_set_up_watchdog(group);
#ifdef __linux__
	prctl(PR_SET_NAME, WATCHDOG_NAME);
#endif
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	return open_pipe(child_events) && sigaction(SIGCHLD, &action, NULL) == 0 &&
		   sigprocmask(SIG_UNBLOCK, &child_signal, NULL) == 0;
}

/* Any sooner, and lockfence run would inherit the daemons that the command has left. */
static void
await_dismissal(struct pollfd *orders)
{
	Order ignored;

	while (poll_until(orders, 1, NEVER) > 0 && read(orders->fd, &ignored, sizeof(ignored)) != 0)
		continue;
}

void
watchdog_main(const WatchdogSetup *setup)
{
	Watchdog dog = {.setup = setup,
					.options = setup->options,
					.group = setup->group,
					.orders = setup->orders,
					.leftovers_end_at = NEVER};
	struct pollfd orders = {setup->orders, POLLIN, 0};
	Order start;

	if (become_watchdog(&dog.group) && poll_until(&orders, 1, NEVER) > 0 &&
		read(setup->orders, &start, sizeof(start)) == sizeof(start))
	{
		dog.outcome.kind = run_command(&dog, &start);
		group_disarm(&dog.group);
		write_quietly(setup->reports, &dog.outcome, sizeof(dog.outcome));
		await_dismissal(&orders);
	}
	progress_remove(setup->progress);
	_exit(EXIT_OK);
}
