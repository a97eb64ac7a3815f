/*
 * attempts.c
 *		Draws what an acquire asks for, and how a retry differs from it.
 */
#include "postgres.h"

#include "test/simulator/clients/clients.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/database.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"

#define MAX_ATTEMPTS 2048

static Attempt *attempts[MAX_ATTEMPTS];
static int attempt_count;

Attempt *
attempt_of(const char *holder)
{
	return attempts[number_in(holder)];
}

SqlCall *
new_call(Verb verb)
{
	SqlCall *call = arena_new(SqlCall);

	call->verb = verb;
	return call;
}

int64
draw_ttl(void)
{
	return spread(shape.shortest_ttl, shape.longest_ttl);
}

static void
shuffle_names(SqlCall *call, int count)
{
	for (int i = count - 1; i > 0; i--)
	{
		int other = below(i + 1);
		uint8 name = call->names[i];

		call->names[i] = call->names[other];
		call->names[other] = name;
	}
}

void
draw_names(SqlCall *call)
{
	for (int i = 0; i < shape.names; i++)
		call->names[i] = i;
	shuffle_names(call, shape.names);
	call->count = call->form == FORM_ALL || call->form == FORM_ANY ? 1 + below(shape.names) : 1;
}

static int
draw_limit(Form form)
{
	if (form == FORM_SHARED)
		return (int) between(0, shape.largest_limit);
	return form == FORM_ANY ? 1 + below(2) : 0;
}

void
draw_wait(SqlCall *call)
{
	bool may_be_endless = call->form != FORM_ANY && call->form != FORM_ONCE && call->padding == 0 &&
						  call->durable && !me->session->has_work;

	call->wait = one_in(3)					   ? 0
				 : may_be_endless && one_in(8) ? NO_LIMIT
											   : between(1, shape.longest_wait);
}

/* Each name has its own runs, and each is taken up when the one before is complete. */
static int
draw_run(int name)
{
	int run = name;

	while (run + BUSY_NAMES < MAX_RUNS && database.run_done[run] != NULL && !one_in(8))
		run += BUSY_NAMES;
	return run;
}

SqlCall *
new_acquire(Form form)
{
	SqlCall *call = new_call(VERB_ACQUIRE);

	Assert(attempt_count < MAX_ATTEMPTS);
	call->attempt = attempts[attempt_count] = arena_new(Attempt);
	call->attempt->number = attempt_count++;
	call->attempt->draft = call;
	call->attempt->has_id = !one_in(8);
	call->form = form;
	draw_names(call);
	call->ttl = draw_ttl();
	call->grace = one_in(4) ? 0 : shape.grace;
	call->limit = draw_limit(form);
	call->run = form == FORM_ONCE ? draw_run(call->names[0]) : NO_RUN;
	call->ephemeral = one_in(shape.ephemeral_odds);
	call->durable = form != FORM_ONE || !one_in(shape.volatile_odds);
	draw_wait(call);
	return call;
}

/* Calls mostly pad with different names, so that each costs the keeper a search. */
int
padding_name(const SqlCall *call, int position)
{
	int owner = call->visit != NULL ? call->attempt->number : call->session->id;

	if (call->attempt != NULL && position == call->padding - 1)
		return NAME_HELD_FOR_GOOD;
	return MAX_NAMES + 1 + owner * call->padding + position;
}

SqlCall *
copy_of(const SqlCall *original)
{
	return memcpy(arena_new(SqlCall), original, offsetof(SqlCall, answer));
}

SqlCall *
new_retry(const Attempt *attempt)
{
	SqlCall *call =
		copy_of(one_in(2) || attempt->latest_call == NULL ? attempt->draft : attempt->latest_call);

	call->verb = VERB_ACQUIRE;
	if (one_in(2))
		shuffle_names(call, call->count);
	if (one_in(shape.variation_odds))
		call->ttl = draw_ttl();
	if (one_in(shape.variation_odds))
		call->ephemeral = one_in(shape.ephemeral_odds);
	if (one_in(shape.variation_odds))
		call->limit = draw_limit(call->form);
	if (one_in(shape.variation_odds) && call->form == FORM_ONE)
		call->durable = !one_in(shape.volatile_odds);
	if (one_in(2 * shape.variation_odds) && call->form <= FORM_ANY && call->padding == 0)
	{
		call->form = below(FORM_ANY + 1);
		call->limit = draw_limit(call->form);
		call->durable = true;
		draw_names(call);
	}
	draw_wait(call);
	return call;
}

const Attempt *
recent_attempt(void)
{
	int age = (int) spread(1, shape.oldest_retried);
	const Attempt *attempt = age <= attempt_count ? attempts[attempt_count - age] : NULL;

	return attempt != NULL && attempt->has_id ? attempt : NULL;
}
