/*
 * line.c
 *		The requests that wait for a lock, in order of arrival.
 *
 * Queueing in the database takes a connection, so only the front of the line
 * is seated there. The rest wait here and move up in order.
 */
#include "cli/serve/line.h"

#include <string.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Waiter *front;
static int seat_count;
static int line_limit;

void
line_init(int seats, int max_length)
{
	seat_count = seats;
	line_limit = max_length;
}

bool
line_join(Waiter *waiter, const char *name)
{
	Waiter **link = &front;
	int length = 0;

	pthread_mutex_lock(&mutex);
	for (; *link != NULL; link = &(*link)->next)
		length++;
	if (length < line_limit)
	{
		*waiter = (Waiter){.name = name};
		condition_init(&waiter->moved_up);
		*link = waiter;
	}
	pthread_mutex_unlock(&mutex);
	return length < line_limit;
}

static void
move_up(Waiter *waiter)
{
	waiter->has_moved_up = true;
	pthread_cond_signal(&waiter->moved_up);
}

/* Wakes the two whose place may be better now: the last seated, and the first for the lock. */
static void
close_ranks(const char *name)
{
	int position = 0;

	for (Waiter *waiter = front; waiter != NULL; waiter = waiter->next)
	{
		if (++position == seat_count)
			move_up(waiter);
		if (name != NULL && strcmp(waiter->name, name) == 0)
		{
			move_up(waiter);
			name = NULL;
		}
	}
}

void
line_leave(Waiter *waiter)
{
	Waiter **link = &front;

	pthread_mutex_lock(&mutex);
	while (*link != waiter)
		link = &(*link)->next;
	*link = waiter->next;
	close_ranks(waiter->name);
	pthread_mutex_unlock(&mutex);
	pthread_cond_destroy(&waiter->moved_up);
}

Place
line_place(Waiter *waiter)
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
	return (Place){.seated = ahead < seat_count, .first = first};
}

void
line_wait(Waiter *waiter, Millis deadline)
{
	pthread_mutex_lock(&mutex);
	if (!waiter->has_moved_up)
		condition_wait(&waiter->moved_up, &mutex, deadline);
	pthread_mutex_unlock(&mutex);
}
