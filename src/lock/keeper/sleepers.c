/*
 * sleepers.c
 *		Which visits sleep on, and when the others are to call again.
 *
 * Nothing here changes the order of a queue, and a visit may always return early.
 */
#include "postgres.h"

#include "common/settings.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/ranks.h"
#include "lock/keeper/sleepers.h"

#define SHORTEST_RETRY MILLISECONDS(1)
#define LONGEST_RETRY (3 * USECS_PER_SEC)

/* A caller stays away for this part of the time that its queue has stood still. */
#define STANDSTILL_DIVISOR 4

#define call_of_visit(node) dlist_container(Call, visit_link, node)

/* A visit that wants to sleep, with its foremost claim. */
typedef struct Sleeper
{
	Visit *visit;
	int rank;
	uint64 place;
} Sleeper;

/* A visit that was allowed to sleep should come straight back, however still its queue stands. */
static int64
retry_in(const Batch *batch, const Visit *visit, const Claim *claim, Standing standing)
{
	int64 delay = Max(time_before_turn(standing), SHORTEST_RETRY);
	int64 standstill = batch->at.now - Max(claim->since, standing.lock->moved_at);

	/* Its grant is there, and only something brief is in the way. */
	if (claim->may_repeat)
		return time_before_turn((Standing){.rank = 1});
	if (!visit->was_allowed)
		delay = Max(delay, standstill / STANDSTILL_DIVISOR);
	return Min(delay, LONGEST_RETRY);
}

static void
send_back(Batch *batch, Visit *visit)
{
	while (!dlist_is_empty(&visit->calls))
	{
		Call *call = call_of_visit(dlist_head_node(&visit->calls));
		Standing standing = standing_of(call->claim);

		call->reply.place = standing.worst_rank;
		call->reply.retry_in = retry_in(batch, visit, call->claim, standing);
		claim_leave(batch, call, OUTCOME_WAITING);
	}
}

/* Those nearest the front come first, and among equals the newer request. */
static int
compare_sleepers(const void *first, const void *second)
{
	const Sleeper *a = first;
	const Sleeper *b = second;

	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	return (a->place < b->place) - (a->place > b->place);
}

static Sleeper
sleeper_of(Visit *visit)
{
	Sleeper foremost = {.rank = INT_MAX};
	dlist_iter iter;

	dlist_foreach(iter, &visit->calls)
	{
		Claim *claim = call_of_visit(iter.cur)->claim;
		Sleeper sleeper = {.visit = visit, .rank = standing_of(claim).rank, .place = claim->place};

		if (compare_sleepers(&sleeper, &foremost) < 0)
			foremost = sleeper;
	}
	return foremost;
}

static void
displace_sleepers(Batch *batch, int count, int allowed)
{
	Sleeper *sleepers = palloc(count * sizeof(Sleeper));
	Sleeper *next = sleepers;
	dlist_iter iter;

	dlist_foreach(iter, &batch->keeper->open_visits)
		*next++ = sleeper_of(dlist_container(Visit, link, iter.cur));
	qsort(sleepers, count, sizeof(Sleeper), compare_sleepers);
	for (int i = allowed; i < count; i++)
	{
		Visit *visit = sleepers[i].visit;

		visit->is_over = true;
		visit->was_allowed = false;
		send_back(batch, visit);
	}
}

void
sleepers_review(Batch *batch)
{
	dlist_head *visits = &batch->keeper->open_visits;
	dlist_mutable_iter iter;
	int sleepers = 0;

	dlist_foreach_modify(iter, visits)
	{
		Visit *visit = dlist_container(Visit, link, iter.cur);
		const Call *latest = call_of_visit(dlist_tail_node(&visit->calls));

		if (visit->is_over || batch->at.now >= latest->wait_until)
			send_back(batch, visit);
		else
			sleepers++;
	}
	if (sleepers > 0 && sleepers > lf_max_blocked_calls())
		displace_sleepers(batch, sleepers, lf_max_blocked_calls());
	dlist_foreach_modify(iter, visits)
		dlist_container(Visit, link, iter.cur)->was_allowed = true;
}
