/*
 * waiters.c
 *		The requests that wait for a lock, in order of arrival.
 *
 * Queueing in the database takes a connection, so only the earliest waiters
 * queue there. The rest wait here and move up in order.
 */
#include "cli/serve/waiters.h"

#include <string.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Waiter *front;
static int connection_count;
static int waiter_limit;

void
waiters_init(int connections, int max_length)
{
	connection_count = connections;
	waiter_limit = max_length;
}

bool
waiters_join(Waiter *waiter, const char *name)
{
	Waiter **link = &front;
	int length = 0;

	pthread_mutex_lock(&mutex);
	for (; *link != NULL; link = &(*link)->next)
		length++;
	if (length < waiter_limit)
	{
		*waiter = (Waiter){.name = name};
		condition_init(&waiter->moved_up);
		*link = waiter;
	}
	pthread_mutex_unlock(&mutex);
	return length < waiter_limit;
}

static void
move_up(Waiter *waiter)
{
	waiter->has_moved_up = true;
	pthread_cond_signal(&waiter->moved_up);
}

/* Wakes the waiter that may now connect, and the one that is now first for the lock. */
static void
wake_successors(const char *name)
{
	int position = 0;

	for (Waiter *waiter = front; waiter != NULL; waiter = waiter->next)
	{
		if (++position == connection_count)
			move_up(waiter);
		if (name != NULL && strcmp(waiter->name, name) == 0)
		{
			move_up(waiter);
			name = NULL;
		}
	}
}

void
waiters_leave(Waiter *waiter)
{
	Waiter **link = &front;

	pthread_mutex_lock(&mutex);
	while (*link != waiter)
		link = &(*link)->next;
	*link = waiter->next;
	wake_successors(waiter->name);
	pthread_mutex_unlock(&mutex);
	pthread_cond_destroy(&waiter->moved_up);
}

Place
waiters_place(Waiter *waiter)
{
	bool first = true;
	int ahead = 0;

	pthread_mutex_lock(&mutex);
	for (const Waiter *other = front; other != waiter; other = other->next)
	{
		ahead++;
		first = first && strcmp(other->name, waiter->name) != 0;
	}
	waiter->has_moved_up = false;
	pthread_mutex_unlock(&mutex);
	return (Place){.may_connect = ahead < connection_count, .first = first};
}

void
waiters_sleep(Waiter *waiter, Millis deadline)
{
	pthread_mutex_lock(&mutex);
	if (!waiter->has_moved_up)
		condition_wait(&waiter->moved_up, &mutex, deadline);
	pthread_mutex_unlock(&mutex);
}
