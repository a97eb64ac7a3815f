/* The signals that lockfence run receives: they end a wait, or go to the command. */
#include "cli/run/signals.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "cli/common/system.h"

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
static const int job_control_signals[] = {SIGTSTP, SIGCONT, SIGWINCH};
static const int write_error_signals[] = {SIGPIPE, SIGXFSZ};

static sigset_t taken_over; /* these had their default action when the program started */
static int wakeup[2] = {-1, -1};
static volatile sig_atomic_t caught;
static volatile sig_atomic_t stop_request;
static volatile sig_atomic_t interrupt_typed;
static volatile sig_atomic_t continued;
static volatile SignalRelay relay_to;

bool
signal_means_stop(int signal_number)
{
	return signal_number == SIGHUP || signal_number == SIGINT || signal_number == SIGQUIT ||
		   signal_number == SIGTERM || signal_number == SIGALRM;
}

/* Whether the terminal sent it, and so to this process's whole group. */
static bool
came_from_terminal(const siginfo_t *info)
{
	int number = info->si_signo;

	return info->si_code != SI_USER && info->si_code != SI_QUEUE &&
		   (number == SIGINT || number == SIGQUIT || number == SIGTSTP || number == SIGWINCH);
}

static void
on_signal(int signal_number, siginfo_t *info, void *context)
{
	int saved_errno = errno;

	(void) context;
	for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
		if (signal_number == ending_signals[i])
		{
			caught = signal_number;
			interrupt_typed = signal_number == SIGINT && came_from_terminal(info);
			write_quietly(wakeup[1], "", 1);
		}
	if (stop_request == 0 && signal_means_stop(signal_number))
		stop_request = signal_number;
	if (signal_number == SIGCONT)
		continued = true;
	if (relay_to != NULL)
		relay_to(signal_number, came_from_terminal(info));

	/*
	 * A shell sees only this process, so it is suspended with the command.  With
	 * no shell to resume it that does nothing, and the command must go on too.
	 */
	if (signal_number == SIGTSTP && relay_to != NULL)
	{
		signals_suffer(SIGTSTP);
		relay_to(SIGCONT, false);
	}
	errno = saved_errno;
}

/* What nohup or a shell set to be ignored stays ignored. */
static void
take_over(const int *signals, size_t count, const struct sigaction *action)
{
	struct sigaction before;

	for (size_t i = 0; i < count; i++)
		if (sigaction(signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
		{
			sigaddset(&taken_over, signals[i]);
			sigaction(signals[i], action, NULL);
		}
}

static void
give_back(const int *signals, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (sigismember(&taken_over, signals[i]))
			signal(signals[i], SIG_DFL);
}

static void
catch_unless_ignored(const int *signals, size_t count)
{
	struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};

	sigfillset(&action.sa_mask);
	take_over(signals, count, &action);
}

bool
signals_catch(void)
{
	const struct sigaction ignore = {.sa_handler = SIG_IGN};

	if (!open_pipe(wakeup))
		return false;
	sigemptyset(&taken_over);

	/* A message that cannot be written is no reason to stop renewing. */
	take_over(write_error_signals, COUNT_OF(write_error_signals), &ignore);
	catch_unless_ignored(ending_signals, COUNT_OF(ending_signals));
	return true;
}

void
signals_restore(void)
{
	give_back(write_error_signals, COUNT_OF(write_error_signals));
	give_back(ending_signals, COUNT_OF(ending_signals));
}

int
signals_caught(void)
{
	return caught;
}

int
signals_stop_request(void)
{
	return stop_request;
}

bool
signals_interrupt_was_typed(void)
{
	return interrupt_typed;
}

int
signals_fd(void)
{
	return wakeup[0];
}

void
signals_forget(void)
{
	drain_pipe(wakeup[0]);
}

bool
signals_sleep(Millis duration)
{
	struct pollfd fd = {.fd = wakeup[0], .events = POLLIN};

	return poll_until(&fd, 1, clock_now() + duration) == 0;
}

bool
signals_relay_after(void (*start)(const void *), const void *argument, SignalRelay relay)
{
	sigset_t all;
	sigset_t before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (caught == 0)
	{
		relay_to = relay;
		catch_unless_ignored(job_control_signals, COUNT_OF(job_control_signals));
		start(argument);
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return relay_to != NULL;
}

void
signals_end_relay(void)
{
	sigset_t all;
	sigset_t before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	relay_to = NULL;
	give_back(job_control_signals, COUNT_OF(job_control_signals));
	if (stop_request == 0)
	{
		caught = 0;
		signals_forget();
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool
signals_was_continued(void)
{
	bool was = continued;

	if (was)
		continued = false;
	return was;
}

void
signals_suffer(int signal_number)
{
	struct sigaction standard = {.sa_handler = SIG_DFL};
	struct sigaction before;
	sigset_t only;
	sigset_t mask;

	sigemptyset(&only);
	sigaddset(&only, signal_number);
	sigaction(signal_number, &standard, &before);
	pthread_sigmask(SIG_UNBLOCK, &only, &mask);
	kill(getpid(), signal_number);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	sigaction(signal_number, &before, NULL);
}
