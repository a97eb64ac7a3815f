/*
 * ranks.c
 *		How far back in its queues a claim stands, and when its turn is likely to come.
 *
 * Each waiter asks that every few seconds, so counting those ahead would take time
 * that grows with the square of the queue. A long queue numbers its places instead,
 * and has a Fenwick tree that counts the numbers still in use. The tree is made when
 * it is first needed, and again after a place has joined that it has no number for.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "lock/keeper/ranks.h"

/* A rank up to this is counted by walking the queue. */
#define SHORT_QUEUE 32

#define FIRST_PACE MILLISECONDS(20)
#define FASTEST_PACE 200
#define SLOWEST_PACE (10 * USECS_PER_SEC)

/*
 * The pace falls at once, but rises only by this part of itself. A turn is also slow
 * when its waiter has stayed away too long, which must not send the others away for longer.
 */
#define PACE_GROWTH_DIVISOR 4

typedef struct Ranks
{
	int32 size;
	int32 last_number;
	int32 counts[FLEXIBLE_ARRAY_MEMBER]; /* from 1 */
} Ranks;

static void
count_number(Ranks *ranks, int32 number, int32 change)
{
	for (int32 i = number; i <= ranks->size; i += i & -i)
		ranks->counts[i] += change;
}

static void
give_number(Ranks *ranks, Place *place)
{
	place->number = ++ranks->last_number;
	count_number(ranks, place->number, 1);
}

static void
make_ranks(Lock *lock)
{
	int32 size = 0;
	dlist_iter iter;

	dlist_foreach(iter, &lock->waiters)
		size += 2;
	lock->ranks = MemoryContextAllocZero(GetMemoryChunkContext(lock),
										 offsetof(Ranks, counts) + (size + 1) * sizeof(int32));
	lock->ranks->size = size;
	dlist_foreach(iter, &lock->waiters)
		give_number(lock->ranks, dlist_container(Place, link, iter.cur));
}

static void
drop_ranks(Lock *lock)
{
	if (lock->ranks != NULL)
		pfree(lock->ranks);
	lock->ranks = NULL;
}

static bool
is_head(const Place *place)
{
	return place->link.prev == &place->lock->waiters.head;
}

static bool
is_tail(const Place *place)
{
	return place->link.next == &place->lock->waiters.head;
}

void
ranks_note_join(Place *place, TimestampTz now)
{
	Lock *lock = place->lock;

	if (is_head(place) && is_tail(place))
	{
		lock->moved_at = now;
		lock->pace = FIRST_PACE;
	}
	if (lock->ranks != NULL && is_tail(place) && lock->ranks->last_number < lock->ranks->size)
		give_number(lock->ranks, place);
	else
		drop_ranks(lock);
}

void
ranks_note_leave(const Place *place, TimestampTz now)
{
	Lock *lock = place->lock;

	if (is_head(place) && now > lock->moved_at)
	{
		int64 slowest = Min(lock->pace + lock->pace / PACE_GROWTH_DIVISOR, SLOWEST_PACE);

		lock->pace = Max(FASTEST_PACE, Min(now - lock->moved_at, slowest));
		lock->moved_at = now;
	}
	if (is_head(place) && is_tail(place))
		drop_ranks(lock);
	else if (lock->ranks != NULL)
		count_number(lock->ranks, place->number, -1);
}

static int
rank_of(const Place *place)
{
	Lock *lock = place->lock;
	int rank = 0;

	if (lock->ranks == NULL)
	{
		for (const dlist_node *node = &place->link; rank <= SHORT_QUEUE; node = node->prev, rank++)
		{
			if (node == &lock->waiters.head)
				return rank;
		}
		make_ranks(lock);
	}
	rank = 0;
	for (int32 i = place->number; i > 0; i -= i & -i)
		rank += lock->ranks->counts[i];
	return rank;
}

Standing
standing_of(Claim *claim)
{
	Standing standing = {0};

	foreach_place(place, claim)
	{
		int rank = rank_of(place);

		standing.worst_rank = Max(standing.worst_rank, rank);
		if (standing.lock == NULL ||
			(claim->wish.wanted == ALL_ITEMS ? rank > standing.rank : rank < standing.rank))
		{
			standing.rank = rank;
			standing.lock = place->lock;
		}
	}
	return standing;
}

int64
time_before_turn(Standing standing)
{
	/* The head waits for a holder, of whose haste the queue knows nothing. */
	return standing.rank * (standing.rank == 1 ? FIRST_PACE : standing.lock->pace) / 2;
}
