/*
 * condition.c
 *		Condition variables whose timeouts ignore changes of the wall clock.
 */
#include "cli/serve/condition.h"

#include <time.h>

void
condition_init(pthread_cond_t *condition)
{
	pthread_condattr_t attributes;

	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(condition, &attributes);
	pthread_condattr_destroy(&attributes);
}

void
condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, Millis deadline)
{
	Millis from_last_second = millis_max(deadline - clock_now(), 0);
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	from_last_second += until.tv_nsec / 1000000 + 1;
	until.tv_sec += from_last_second / 1000;
	until.tv_nsec = from_last_second % 1000 * 1000000;
	pthread_cond_timedwait(condition, mutex, &until);
}
