/*
 * visits.c
 *		Draws the calls of enqueue and withdraw.
 *
 * A waiter dies without a word whenever its session goes on to something else,
 * and no other happens to repeat its request.
 */
#include "postgres.h"

#include "lock/backend/caller.h"
#include "test/simulator/clients/clients.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"

static void
add_request(Visit *visit, SqlCall *call)
{
	call->attempt->has_id = true;
	call->ephemeral = false;
	call->wait = 0;
	call->visit = visit;
	call->next_request = visit->first;
	visit->first = call;
	visit->names += call->count + call->padding;
	visit->is_split = visit->names > MOST_CALLS_TOGETHER && call->next_request != NULL;
}

/* One with padding fills a window, so those before and after it are posted separately. */
static SqlCall *
new_request(void)
{
	bool is_padded = one_in(shape.padding_odds);
	SqlCall *call = new_acquire(is_padded ? FORM_ALL : weighted(shape.forms, FORM_COUNT));

	call->padding = is_padded ? MOST_CALLS_TOGETHER : 0;
	return call;
}

/* A new request, or a recent one of any session. The same may come twice in a visit. */
static Visit *
draw_visit(Verb verb, int odds_of_new)
{
	Visit *visit = arena_new(Visit);

	for (int left = (int) spread(1, shape.most_requests); left > 0; left--)
	{
		const Attempt *attempt = one_in(odds_of_new) ? NULL : recent_attempt();
		SqlCall *call = attempt != NULL && attempt->draft->padding <= MOST_CALLS_TOGETHER
							? new_retry(attempt)
							: new_request();

		call->verb = verb;
		add_request(visit, call);
	}
	return visit;
}

static void
enqueue(Visit *visit)
{
	if (one_in(shape.sleep_odds))
		visit->wait = between(1, shape.longest_wait);
	foreach_request(call, visit->first) call->is_last_try = one_in(shape.last_try_odds);
	me->session->latest_enqueue = visit;
	make(visit->first);
}

void
enqueue_requests(void)
{
	enqueue(draw_visit(VERB_ACQUIRE, shape.newcomer_odds));
}

/* The requests that the session's latest enqueue has left undecided. */
static Visit *
open_requests(Verb verb)
{
	const Visit *latest = me->session->latest_enqueue;
	Visit *visit = arena_new(Visit);

	foreach_request(call, latest != NULL ? latest->first : NULL)
	{
		if (call->answer != ANSWER_WAITING && call->answer != ANSWER_FAILED)
			continue;
		add_request(visit, copy_of(call));
		visit->first->verb = verb;
	}
	return visit;
}

void
call_again(void)
{
	Visit *visit = open_requests(VERB_ACQUIRE);

	enqueue(visit->first != NULL ? visit : draw_visit(VERB_ACQUIRE, shape.newcomer_odds));
}

/* A request that is withdrawn while it is unknown may be enqueued late. */
void
withdraw_requests(void)
{
	const Visit *visit = open_requests(VERB_WITHDRAW);

	make((visit->first != NULL && one_in(2) ? visit : draw_visit(VERB_WITHDRAW, 8))->first);
}
