/*
 * queue.c
 *		The queues of the claims that wait for a lock or watch it, and when each is examined.
 *
 * All queues keep one order, that of their claims' places. So the earliest claim
 * of all heads every queue that it is in, and sets cannot deadlock. And because a
 * claim depends only on earlier ones, one pass in that order serves them all.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "lock/keeper/batch.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/ranks.h"

#define claim_in_queue(node) (dlist_container(Place, link, node)->claim)
#define claim_in_heap(node) pairingheap_const_container(Claim, heap_link, node)

/* Watchers go last, so that they see the batch's grants. */
static bool
goes_before(const Claim *a, const Claim *b)
{
	if ((a->wish.operation == OP_WATCH) != (b->wish.operation == OP_WATCH))
		return b->wish.operation == OP_WATCH;
	return a->place < b->place;
}

static int
earlier_place_first(const pairingheap_node *a, const pairingheap_node *b, void *argument)
{
	return goes_before(claim_in_heap(a), claim_in_heap(b)) ? 1 : -1;
}

static int
earlier_waking_first(const pairingheap_node *a, const pairingheap_node *b, void *argument)
{
	int order = timestamp_cmp_internal(claim_in_heap(b)->wake_at, claim_in_heap(a)->wake_at);

	return order != 0 ? order : earlier_place_first(a, b, argument);
}

void
queue_start(Keeper *keeper)
{
	keeper->asleep = pairingheap_allocate(earlier_waking_first, NULL);
	keeper->lasting = pairingheap_allocate(earlier_waking_first, NULL);
	keeper->due = pairingheap_allocate(earlier_place_first, NULL);
	keeper->due_large = pairingheap_allocate(earlier_waking_first, NULL);
}

static void
set_queued(Keeper *keeper, Claim *claim, Queued queued)
{
	pairingheap *heaps[QUEUED_EXAMINED + 1] = {[QUEUED_ASLEEP] = keeper->asleep,
											   [QUEUED_LASTING] = keeper->lasting,
											   [QUEUED_DUE] = keeper->due,
											   [QUEUED_DUE_LARGE] = keeper->due_large};

	if (heaps[claim->queued] != NULL)
		pairingheap_remove(heaps[claim->queued], &claim->heap_link);
	claim->queued = queued;
	if (heaps[queued] != NULL)
		pairingheap_add(heaps[queued], &claim->heap_link);
}

/* A claim's first examination is part of the cost of its call. Those with no call can be many. */
static void
make_due(Keeper *keeper, Claim *claim)
{
	bool is_large = (claim->count > SMALL_CALL_ITEMS || !claim_has_call(claim)) && claim->has_slept;

	claim->wake_at = Min(claim->wake_at, keeper->batch.at.now);
	set_queued(keeper, claim, is_large ? QUEUED_DUE_LARGE : QUEUED_DUE);
}

void
queue_join(Keeper *keeper, Claim *claim)
{
	Assert(claim->queued == QUEUED_NOT);
	foreach_place(place, claim)
	{
		Lock *lock = place->lock;
		dlist_head *queue = claim->wish.operation == OP_WATCH ? &lock->watchers : &lock->waiters;
		dlist_node *before = queue->head.prev;

		while (before != &queue->head && goes_before(claim, claim_in_queue(before)))
			before = before->prev;
		place->claim = claim;
		dlist_insert_after(before, &place->link);
		if (queue == &lock->waiters)
			ranks_note_join(place, keeper->batch.at.now);
	}
	keeper->places += claim->count;
	keeper->withdrawn += claim->wish.operation == OP_WITHDRAW;
	make_due(keeper, claim);
}

void
queue_leave(Batch *batch, Claim *claim)
{
	if (claim->queued == QUEUED_NOT)
		return;
	set_queued(batch->keeper, claim, QUEUED_NOT);
	batch->keeper->places -= claim->count;
	batch->keeper->withdrawn -= claim->wish.operation == OP_WITHDRAW;
	foreach_place(place, claim)
	{
		batch_check_out(batch, place->lock);
		if (claim->wish.operation != OP_WATCH)
			ranks_note_leave(place, batch->at.now);
		dlist_delete(&place->link);
		queue_wake(batch->keeper, queue_head(place->lock));
	}
}

Claim *
queue_head(Lock *lock)
{
	return dlist_is_empty(&lock->waiters) ? NULL : claim_in_queue(dlist_head_node(&lock->waiters));
}

void
queue_wake(Keeper *keeper, Claim *claim)
{
	/* One that waits for a slice may have got a call since. */
	if (claim != NULL && (claim->queued == QUEUED_ASLEEP || claim->queued == QUEUED_LASTING ||
						  claim->queued == QUEUED_DUE_LARGE))
		make_due(keeper, claim);
}

void
queue_wake_all(Keeper *keeper, dlist_head *queue)
{
	dlist_iter iter;

	dlist_foreach(iter, queue)
		queue_wake(keeper, claim_in_queue(iter.cur));
}

void
queue_wake_for_change(Keeper *keeper, Lock *lock)
{
	queue_wake(keeper, queue_head(lock));
	queue_wake_all(keeper, &lock->watchers);
}

static Claim *
first_of(pairingheap *heap)
{
	if (pairingheap_is_empty(heap))
		return NULL;
	return pairingheap_container(Claim, heap_link, pairingheap_first(heap));
}

static void
wake_until(Keeper *keeper, pairingheap *heap, TimestampTz time, int most)
{
	Claim *claim;

	while (most-- > 0 && (claim = first_of(heap)) != NULL && claim->wake_at <= time)
		make_due(keeper, claim);
}

void
queue_wake_for_batch(Batch *batch)
{
	Keeper *keeper = batch->keeper;

	/* A waiter that a new policy bars must not keep its place. Others hear at their next call. */
	wake_until(keeper, keeper->asleep, batch->has_new_policies ? NEVER : batch->at.now, INT_MAX);
	wake_until(keeper, keeper->lasting, batch->at.now, SLICE_ITEMS);
}

Claim *
queue_next_due(Keeper *keeper)
{
	Claim *claim = first_of(keeper->due);
	Claim *large = keeper->slice_left > 0 ? first_of(keeper->due_large) : NULL;

	if (large != NULL && (claim == NULL || goes_before(large, claim)))
	{
		claim = large;
		keeper->slice_left -= Max(claim->count, 1);
		keeper->last_batch_was_long |=
			claim->count > SMALL_CALL_ITEMS || keeper->slice_left <= SLICE_ITEMS / 2;
	}
	if (claim != NULL)
		set_queued(keeper, claim, QUEUED_EXAMINED);
	return claim;
}

void
queue_sleep(Keeper *keeper, Claim *claim, TimestampTz until)
{
	Assert(claim->queued == QUEUED_EXAMINED);
	claim->wake_at = until;
	claim->has_slept = true;
	if (claim->lasts)
	{
		/* If that time has passed, a call keeps it for now, and may renew its place. */
		TimestampTz now = keeper->batch.at.now;

		claim->wake_at =
			Min(until, claim->lapses_at > now ? claim->lapses_at : now + PLACE_LIFETIME);
	}
	set_queued(keeper, claim, claim->lasts ? QUEUED_LASTING : QUEUED_ASLEEP);
}

bool
queue_has_large_due(const Keeper *keeper)
{
	return !pairingheap_is_empty(keeper->due_large);
}

TimestampTz
queue_wake_at(const Keeper *keeper)
{
	const Claim *asleep = first_of(keeper->asleep);
	const Claim *lasting = first_of(keeper->lasting);

	if (queue_has_large_due(keeper) || !pairingheap_is_empty(keeper->due))
		return DT_NOBEGIN;
	return Min(asleep != NULL ? asleep->wake_at : NEVER,
			   lasting != NULL ? lasting->wake_at : NEVER);
}
