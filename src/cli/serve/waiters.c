/*
 * waiters.c
 *		The requests that wait for a lock, and when the database is asked about them.
 *
 * The database keeps their places, as long as calls go on naming them. When a
 * waiter's next call is due, its thread makes that call for all the idle waiters
 * of its role. The others sleep until they have something to do. So one of a
 * role's idle waiters must always watch the time, and one that stops waiting
 * wakes another.
 *
 * A newcomer does not wait for a call that is asleep, but makes another. All sleeps
 * end on the same tick of the clock, after which one call takes both groups.
 */
#include "cli/serve/waiters.h"

#include <stdlib.h>
#include <string.h>

#include "cli/serve/drain.h"
#include "cli/serve/waiting_call.h"

#define SLEEP_TICK 1000
#define BUCKET_COUNT 1021

/* Between calls, nobody notices a grant or a hang-up. */
#define MIN_PAUSE 10
#define MAX_PAUSE 250

/* The waiters in one call. */
typedef struct Group
{
	int count;
	Waiter **waiters;
	Acquisition **wanted;
} Group;

typedef TAILQ_HEAD(Queue, Waiter) Queue;
typedef LIST_HEAD(Bucket, Waiter) Bucket;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Queue waiters = TAILQ_HEAD_INITIALIZER(waiters); /* in order of arrival */
static Bucket buckets[BUCKET_COUNT];					/* the same, by a hash of their ids */
static int waiter_count;
static int waiter_limit;

void
waiters_init(int limit)
{
	waiter_limit = limit;
}

int
waiters_count(void)
{
	int count;

	pthread_mutex_lock(&mutex);
	count = waiter_count;
	pthread_mutex_unlock(&mutex);
	return count;
}

static Bucket *
bucket_of(const Acquisition *wanted)
{
	size_t hash = 0;

	for (const char *byte = acquisition_id(wanted); *byte != '\0'; byte++)
		hash = (hash * 31 + (unsigned char) *byte) % BUCKET_COUNT;
	return &buckets[hash];
}

bool
waiters_join(Waiter *waiter, Acquisition *wanted)
{
	Bucket *bucket = bucket_of(wanted);
	bool has_room;

	pthread_mutex_lock(&mutex);
	has_room = waiter_count < waiter_limit;
	if (has_room)
	{
		*waiter = (Waiter){.wanted = wanted};
		condition_init(&waiter->wake);
		TAILQ_INSERT_TAIL(&waiters, waiter, in_order);
		LIST_INSERT_HEAD(bucket, waiter, in_bucket);
		waiter_count++;
	}
	pthread_mutex_unlock(&mutex);
	return has_room;
}

void
waiters_leave(Waiter *waiter)
{
	pthread_mutex_lock(&mutex);
	TAILQ_REMOVE(&waiters, waiter, in_order);
	LIST_REMOVE(waiter, in_bucket);
	waiter_count--;
	pthread_mutex_unlock(&mutex);
	pthread_cond_destroy(&waiter->wake);
}

bool
waiters_share_place(const Acquisition *wanted)
{
	const Waiter *other;

	if (wanted->key == NULL)
		return false;
	pthread_mutex_lock(&mutex);
	other = LIST_FIRST(bucket_of(wanted));
	while (other != NULL && !acquisition_repeats(wanted, other->wanted))
		other = LIST_NEXT(other, in_bucket);
	pthread_mutex_unlock(&mutex);
	return other != NULL;
}

static Waiter *
next_after(const Waiter *waiter)
{
	return TAILQ_NEXT(waiter, in_order);
}

static Millis
end_of(const Acquisition *wanted)
{
	return wanted->arrival + wanted->wait;
}

static bool
still_waits(const Acquisition *wanted)
{
	return wanted->outcome == OUTCOME_WAITING && clock_now() < end_of(wanted) &&
		   !drain_has_begun() && !acquisition_is_abandoned(wanted);
}

static Millis
next_call_for(const Acquisition *wanted, Millis now)
{
	Millis pause = millis_min(millis_max(wanted->retry_in, MIN_PAUSE), MAX_PAUSE);

	return millis_min(now + pause, end_of(wanted));
}

static bool
is_idle_beside(const Waiter *other, const Waiter *waiter)
{
	return other->is_idle &&
		   strcmp(other->wanted->request->role.name, waiter->wanted->request->role.name) == 0;
}

/* Takes the idle waiters of the leader's role, but wakes those that have stopped waiting. */
static Group
form_group(const Waiter *leader)
{
	Group group = {.waiters = allocated(calloc((size_t) waiter_count, sizeof(Waiter *))),
				   .wanted = allocated(calloc((size_t) waiter_count, sizeof(Acquisition *)))};

	for (Waiter *waiter = TAILQ_FIRST(&waiters); waiter != NULL; waiter = next_after(waiter))
	{
		if (!is_idle_beside(waiter, leader))
			continue;
		if (still_waits(waiter->wanted))
		{
			waiter->is_idle = false;
			group.waiters[group.count] = waiter;
			group.wanted[group.count++] = waiter->wanted;
		}
		else
			pthread_cond_signal(&waiter->wake);
	}
	return group;
}

/* After a decision the next in line may have its turn soon, so the next call is due at once. */
static void
dissolve_group(Group *group)
{
	Millis now = clock_now();
	Millis due = NEVER;

	for (int i = 0; i < group->count; i++)
	{
		bool is_decided = group->wanted[i]->outcome != OUTCOME_WAITING;

		due = millis_min(due, is_decided ? now : next_call_for(group->wanted[i], now));
		if (is_decided)
			pthread_cond_signal(&group->waiters[i]->wake);
	}
	for (int i = 0; i < group->count; i++)
	{
		group->waiters[i]->is_idle = true;
		group->waiters[i]->due = due;
	}
	free(group->waiters);
	free(group->wanted);
}

/* Lets go of the mutex during the call. */
static void
lead_call(const Waiter *leader)
{
	Group group = form_group(leader);
	Millis until = (clock_now() / SLEEP_TICK + 1) * SLEEP_TICK;

	for (int i = 0; i < group.count; i++)
		until = millis_min(until, end_of(group.wanted[i]));
	pthread_mutex_unlock(&mutex);
	if (group.count > 0)
		waiting_call(group.wanted, group.count, until);
	pthread_mutex_lock(&mutex);
	dissolve_group(&group);
}

/* The successor takes over the time that the leaver may have been watching. */
static void
wake_successor(const Waiter *leaver)
{
	Waiter *successor = TAILQ_FIRST(&waiters);

	while (successor != NULL && !is_idle_beside(successor, leaver))
		successor = next_after(successor);
	if (successor == NULL)
		return;
	successor->due = millis_min(successor->due, leaver->due);
	pthread_cond_signal(&successor->wake);
}

void
waiters_await(Waiter *waiter)
{
	const Acquisition *wanted = waiter->wanted;

	pthread_mutex_lock(&mutex);
	waiter->due = wanted->is_next ? 0 : next_call_for(wanted, clock_now());
	waiter->is_idle = true;
	while (!waiter->is_idle || still_waits(wanted))
	{
		if (!waiter->is_idle)
			pthread_cond_wait(&waiter->wake, &mutex);
		else if (clock_now() < waiter->due)
			condition_wait(&waiter->wake, &mutex, waiter->due);
		else
			lead_call(waiter);
	}
	waiter->is_idle = false;
	wake_successor(waiter);
	pthread_mutex_unlock(&mutex);
}
