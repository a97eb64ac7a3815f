/*
 * condition.h
 *		Condition variables whose timeouts ignore changes of the wall clock.
 */
#ifndef LOCKFENCE_SERVE_CONDITION_H
#define LOCKFENCE_SERVE_CONDITION_H

#include <pthread.h>

#include "cli/common/clock.h"

extern void condition_init(pthread_cond_t *condition);

/* May return early for no reason. */
extern void condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, Millis deadline);

#endif
