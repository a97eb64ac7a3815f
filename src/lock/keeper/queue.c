/*
 * queue.c
 *		The queues of those who wait for a lock or watch it, and when each is looked at.
 *
 * All queues keep one order, that of their requests' places. So the earliest
 * waiter of all heads every queue that it is in, and sets cannot deadlock. And
 * as a waiter depends only on earlier ones, one pass in that order serves all.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "lock/keeper/grants.h"
#include "lock/keeper/queue.h"

#define queued_request(node) (dlist_container(RequestItem, queue_link, node)->request)
#define heap_request(node) pairingheap_const_container(Request, heap_link, node)

static pairingheap *asleep;
static pairingheap *due;

/* Watchers go last, to see the batch's grants. A retry goes behind its original. */
static bool
goes_before(const Request *a, const Request *b)
{
	if (a->arguments.operation != b->arguments.operation)
		return b->arguments.operation == OP_WATCH;
	return a->place != b->place ? a->place < b->place : a->arrival < b->arrival;
}

static int
earlier_place_first(const pairingheap_node *a, const pairingheap_node *b, void *argument)
{
	return goes_before(heap_request(a), heap_request(b)) ? 1 : -1;
}

static int
earlier_waking_first(const pairingheap_node *a, const pairingheap_node *b, void *argument)
{
	return timestamp_cmp_internal(heap_request(b)->wake_at, heap_request(a)->wake_at);
}

void
queue_start(void)
{
	asleep = pairingheap_allocate(earlier_waking_first, NULL);
	due = pairingheap_allocate(earlier_place_first, NULL);
}

static void
set_waiting(Request *request, Waiting waiting)
{
	if (request->waiting == WAITING_ASLEEP || request->waiting == WAITING_DUE)
		pairingheap_remove(request->waiting == WAITING_DUE ? due : asleep, &request->heap_link);
	request->waiting = waiting;
	if (waiting == WAITING_ASLEEP || waiting == WAITING_DUE)
		pairingheap_add(waiting == WAITING_DUE ? due : asleep, &request->heap_link);
}

static void
wake(Request *request)
{
	if (request != NULL && request->waiting == WAITING_ASLEEP)
		set_waiting(request, WAITING_DUE);
}

static void
wake_all(dlist_head *queue)
{
	dlist_iter iter;

	dlist_foreach(iter, queue)
		wake(queued_request(iter.cur));
}

/* For the request that is joining the queues. The names may come in any order. */
static bool
is_retry_of(const Request *request, const Request *original)
{
	if (!terms_repeat(&request->arguments.terms, &original->arguments.terms) ||
		request->arguments.wanted != original->arguments.wanted ||
		request->count != original->count)
		return false;
	foreach_item(item, original)
	{
		if (item->lock->last_joined != request->arrival)
			return false;
	}
	return true;
}

/* The grant that these calls will share must not end with either's session. */
static void
untie(Request *retry, Request *original)
{
	if (!retry->arguments.ephemeral && !original->arguments.ephemeral)
		return;
	retry->arguments.ephemeral = original->arguments.ephemeral = false;
	retry->untied = true;
}

static void
inherit_place(Request *request)
{
	dlist_iter iter;

	dlist_foreach(iter, &request->items[0].lock->waiters)
	{
		Request *original = queued_request(iter.cur);

		if (!is_retry_of(request, original))
			continue;
		request->place = Min(request->place, original->place);
		if (!original->given_up)
			untie(request, original);
	}
}

static void
insert_in_order(dlist_head *queue, RequestItem *item)
{
	dlist_node *before = queue->head.prev;

	while (before != &queue->head && goes_before(item->request, queued_request(before)))
		before = before->prev;
	dlist_insert_after(before, &item->queue_link);
}

void
queue_join(Batch *batch, Request *request)
{
	bool watches = request->arguments.operation == OP_WATCH;

	Assert(request->waiting == WAITING_NOT && request->count > 0);
	foreach_item(item, request)
	{
		item->request = request;
		item->lock = batch_lock(batch, lock_find(item_name(item)));
		item->lock->has_news = true;
		item->lock->last_joined = request->arrival;
	}
	if (request->arguments.terms.request_id[0] != '\0')
		inherit_place(request);
	foreach_item(item, request)
		insert_in_order(watches ? &item->lock->watchers : &item->lock->waiters, item);

	request->imminent = request->has_slept = false;
	set_waiting(request, WAITING_DUE);
	batch->queued = lappend(batch->queued, request);
}

void
queue_decide(Batch *batch, Request *request, Outcome outcome)
{
	if (request->waiting != WAITING_NOT)
	{
		set_waiting(request, WAITING_NOT);
		foreach_item(item, request)
		{
			dlist_delete(&item->queue_link);
			wake(queue_head(batch_lock(batch, item->lock)));
			if (item->succeeded)
				wake_all(&item->lock->watchers);

			/* A retry may stand anywhere in the queue. */
			if (item->succeeded && request->arguments.terms.request_id[0] != '\0')
				wake_all(&item->lock->waiters);
		}
	}
	batch_decide(batch, request, outcome);
}

static Request *
first_of(pairingheap *heap)
{
	if (pairingheap_is_empty(heap))
		return NULL;
	return pairingheap_container(Request, heap_link, pairingheap_first(heap));
}

TimestampTz
queue_wake_at(void)
{
	const Request *request = first_of(asleep);

	return request != NULL ? request->wake_at : NEVER;
}

void
queue_start_afresh(TimestampTz now)
{
	List *sleepers = NIL;
	const ListCell *cell;
	Request *request;

	while ((request = first_of(asleep)) != NULL)
	{
		set_waiting(request, WAITING_EXAMINED);
		sleepers = lappend(sleepers, request);
	}
	foreach(cell, sleepers)
	{
		request = lfirst(cell);
		queue_sleep(request, now);
		request->has_slept = false;
	}
}

Request *
queue_next_due(Batch *batch, int *locks_seen)
{
	Request *request;

	while (queue_wake_at() <= batch->at.now)
		wake(first_of(asleep));
	for (; *locks_seen < list_length(batch->locks); (*locks_seen)++)
	{
		Lock *lock = list_nth(batch->locks, *locks_seen);

		if (!lock->has_news)
			continue;
		wake_all(&lock->waiters);
		wake_all(&lock->watchers);
	}

	request = first_of(due);
	if (request != NULL)
		set_waiting(request, WAITING_EXAMINED);
	return request;
}

void
queue_sleep(Request *request, TimestampTz until)
{
	Assert(request->waiting == WAITING_EXAMINED);
	request->wake_at = until;
	request->has_slept = true;
	set_waiting(request, WAITING_ASLEEP);
}

/* Those who have given up are on their way out, in a later batch. */
Request *
queue_head(Lock *lock)
{
	dlist_iter iter;

	dlist_foreach(iter, &lock->waiters)
	{
		if (!queued_request(iter.cur)->given_up)
			return queued_request(iter.cur);
	}
	return NULL;
}
