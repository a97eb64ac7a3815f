/*
 * tick.c
 *		A timer that goes on running when the wall clock is set back.
 *
 * PostgreSQL's timeouts are due at a time of day, so a step back by an hour
 * delays them by an hour. They serve only where there is no POSIX timer.
 */
#include "postgres.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "utils/timeout.h"

#include "fence/tick.h"

static void (*on_tick)(void);
static bool has_posix_timer;
static TimeoutId timeout;

#if defined(_POSIX_TIMERS) && _POSIX_TIMERS > 0 && defined(SIGRTMIN)

/* PostgreSQL uses no real-time signal, and other libraries tend to take the first or last. */
#define TICK_SIGNAL (SIGRTMIN + 5)

static timer_t posix_timer;
static volatile sig_atomic_t is_pending;

static void
start_posix_timer(int delay_ms)
{
	struct itimerspec when = {
		.it_value = {.tv_sec = delay_ms / 1000, .tv_nsec = (delay_ms % 1000) * 1000000L}};

	if (is_pending)
		return;
	is_pending = true;
	if (timer_settime(posix_timer, 0, &when, NULL) != 0)
		is_pending = false;
}

static void
on_signal(int number)
{
	int saved_errno = errno;
	sigset_t alarm_only;
	sigset_t blocked;

	/* The timeouts' handler and ours must not interrupt each other. The return unblocks it. */
	sigemptyset(&alarm_only);
	sigaddset(&alarm_only, SIGALRM);
	sigprocmask(SIG_BLOCK, &alarm_only, &blocked);

	is_pending = false;
	if (sigismember(&blocked, SIGALRM))
		start_posix_timer(1);
	else
		on_tick();
	errno = saved_errno;
}

static bool
create_posix_timer(void)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = TICK_SIGNAL};
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
	struct sigaction existing;

	sigemptyset(&action.sa_mask);
	return sigaction(TICK_SIGNAL, NULL, &existing) == 0 && existing.sa_handler == SIG_DFL &&
		   sigaction(TICK_SIGNAL, &action, NULL) == 0 &&
		   timer_create(CLOCK_MONOTONIC, &event, &posix_timer) == 0;
}

#else
#define create_posix_timer() false
#define start_posix_timer(delay_ms) ((void) 0)
#endif

void
lf_init_tick(void (*callback)(void))
{
	on_tick = callback;
	has_posix_timer = create_posix_timer();
	if (!has_posix_timer)
		timeout = RegisterTimeout(USER_TIMEOUT, callback);
}

void
lf_request_tick(int delay_ms)
{
	if (has_posix_timer)
		start_posix_timer(delay_ms);
	else if (!get_timeout_active(timeout))
		enable_timeout_after(timeout, delay_ms);
}
