/*
 * claims.c
 *		Which calls share a claim, and when a claim ends.
 *
 * A claim is what someone wants: names, terms, a place in the queues, and then a
 * token. A call is a backend that waits to hear. Each acquire and each watch is
 * on one claim, and a retry is a second call on the claim of the first. The
 * claim has the terms of its first call, and ends with its last.
 *
 * A queued claim is found by its request_id. Once it is granted, it is found by
 * its token, and stays until each of its calls has taken the token or failed.
 *
 * Call.claim is the keeper's working copy. The batch's commit carries it over to
 * Call.committed_claim, which is all that a new keeper goes by.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "lock/keeper/batch.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/queue.h"

/* No token has this bit, so one table holds both kinds of key. */
#define ID_KEY (UINT64CONST(1) << 63)

typedef struct Entry
{
	uint64 key;
	Claim *first;
	char status;
} Entry;

#define SH_PREFIX claims
#define SH_ELEMENT_TYPE Entry
#define SH_KEY_TYPE uint64
#define SH_KEY key
#define SH_HASH_KEY(table, key) murmurhash32((uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static uint64
hash_text(const char *string, uint64 seed)
{
	return hash_bytes_extended((const unsigned char *) string, (int) strlen(string), seed);
}

static uint64
key_of(const Terms *terms)
{
	if (terms->request_id[0] == '\0')
		return 0;
	return ID_KEY | hash_text(terms->request_id, hash_text(terms->holder, terms->owner));
}

static Claim *
first_with_key(Keeper *keeper, uint64 key)
{
	const Entry *entry = claims_lookup(keeper->claims, key);

	return entry != NULL ? entry->first : NULL;
}

Claim *
claim_with_token(Keeper *keeper, int64 token)
{
	return first_with_key(keeper, (uint64) token);
}

static void
set_key(Keeper *keeper, Claim *claim, uint64 key)
{
	Entry *entry;
	bool found;

	if (claim->key != 0)
	{
		Claim **link;

		entry = claims_lookup(keeper->claims, claim->key);
		for (link = &entry->first; *link != claim;)
			link = &(*link)->next_with_key;
		*link = claim->next_with_key;
		if (entry->first == NULL)
			claims_delete_item(keeper->claims, entry);
	}
	claim->key = key;
	if (key != 0)
	{
		entry = claims_insert(keeper->claims, key, &found);
		claim->next_with_key = found ? entry->first : NULL;
		entry->first = claim;
	}
}

static void
attach(Call *call, Claim *claim)
{
	call->claim = claim;
	dlist_push_tail(&claim->calls, &call->claim_link);
}

/* Returns whether that was the claim's last call. */
static bool
detach(Keeper *keeper, Call *call)
{
	Claim *claim = call->claim;

	dlist_delete(&call->claim_link);
	call->claim = NULL;
	if (!dlist_is_empty(&claim->calls))
		return false;
	set_key(keeper, claim, 0);
	return true;
}

static void
reset(Claim *claim)
{
	memset(&claim->calls, 0, offsetof(Claim, places) - offsetof(Claim, calls));
	dlist_init(&claim->calls);
}

static void
enqueue(Keeper *keeper, Claim *claim)
{
	set_key(keeper, claim, key_of(&claim->wish.terms));
	claim->may_repeat = claim->key != 0;
	queue_join(keeper, claim);
}

static char *
names_of(Claim *claim)
{
	return (char *) &claim->places[claim->count];
}

static Claim *
create(Batch *batch, const Call *call)
{
	size_t size = offsetof(Claim, places) + call->count * sizeof(Place);
	dsa_pointer address = dsa_allocate(lf_shared_area(), size + call->size - call->names_start);
	Claim *claim = dsa_get_address(lf_shared_area(), address);
	char *name;

	*claim = (Claim){.self = address,
					 .place = call->arrival,
					 .wish = call->arguments,
					 .count = call->count,
					 .policies_version = batch->keeper->policies_version};
	batch->new_claims = lappend(batch->new_claims, claim);
	dlist_init(&claim->calls);
	if (!claim->wish.ephemeral)
		claim->wish.terms.session = 0;

	name = names_of(claim);
	for (int i = 0; i < call->count; i++)
	{
		claim->places[i].lock = call->items[i].lock;
		name = stpcpy(name, item_name(&call->items[i])) + 1;
	}
	enqueue(batch->keeper, claim);
	return claim;
}

void
claim_find_locks(Keeper *keeper, Claim *claim)
{
	const char *name = names_of(claim);

	foreach_place(place, claim)
	{
		place->lock = lock_find(&keeper->cache, name);
		name += strlen(name) + 1;
	}
}

/* The names may come in any order. */
static bool
is_retry_of(Keeper *keeper, const Call *call, Claim *claim)
{
	const Arguments *arguments = &call->arguments;
	uint64 mark = ++keeper->last_mark;

	if (!terms_repeat(&arguments->terms, &claim->wish.terms) || call->count != claim->count ||
		arguments->wanted != claim->wish.wanted || strcmp(arguments->run, claim->wish.run) != 0)
		return false;
	foreach_item(item, call)
		item->lock->mark = mark;
	foreach_place(place, claim)
	{
		if (place->lock->mark != mark)
			return false;
	}
	return true;
}

void
claim_join(Batch *batch, Call *call)
{
	Keeper *keeper = batch->keeper;
	Claim *claim = first_with_key(keeper, key_of(&call->arguments.terms));

	while (claim != NULL && !is_retry_of(keeper, call, claim))
		claim = claim->next_with_key;
	batch->risk = RISK_CALL;
	if (claim == NULL)
		claim = create(batch, call);
	batch->risk = RISK_NONE;
	attach(call, claim);
	untie(&claim->wish.terms, call);
	queue_wake(keeper, claim);
	batch->queued_calls = lappend(batch->queued_calls, call);
}

void
claim_leave(Batch *batch, Call *call, Outcome outcome)
{
	Claim *claim = call->claim;

	if (claim != NULL && detach(batch->keeper, call))
	{
		queue_leave(batch, claim);
		batch->ended_claims = lappend(batch->ended_claims, claim);
	}
	batch_decide(batch, call, outcome);
}

void
claim_note_token(Batch *batch, Claim *claim, int64 token, bool is_new)
{
	Keeper *keeper = batch->keeper;
	Claim *maker;

	queue_leave(batch, claim);
	if (is_new)
	{
		/* Claims that share its request_id but not all its names may be repeats of this grant. */
		for (Claim *other = first_with_key(keeper, claim->key); other; other = other->next_with_key)
		{
			other->may_repeat = true;
			queue_wake(keeper, other);
		}
		set_key(keeper, claim, (uint64) token);
		return;
	}

	/* The claim that made the grant must not withdraw it while these calls may report it. */
	maker = claim_with_token(keeper, token);
	while (!dlist_is_empty(&claim->calls))
	{
		Call *call = call_of_link(dlist_head_node(&claim->calls));

		(void) detach(keeper, call);
		if (maker != NULL)
			attach(call, maker);
	}
	batch->ended_claims = lappend(batch->ended_claims, claim);
}

bool
claim_is_abandoned_by(const Call *call)
{
	const Claim *claim = call->claim;

	return claim != NULL && claim->token != 0 && !claim->reported &&
		   claim->calls.head.next == claim->calls.head.prev;
}

void
claim_discard(Keeper *keeper, Call *call)
{
	dsa_pointer address = call->committed_claim;

	call->committed_claim = InvalidDsaPointer;
	if (detach(keeper, call))
		dsa_free(lf_shared_area(), address);
}

void
claims_note_taken(Keeper *keeper)
{
	Mailbox *mailbox = keeper->mailbox;
	Call *call;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	call = mailbox_take_all(mailbox, STAGE_TAKEN);
	LWLockRelease(&mailbox->lock);

	while (call != NULL)
	{
		Call *next = mailbox_next(call);

		call->claim->reported = true;
		claim_discard(keeper, call);
		call_free(call);
		call = next;
	}
}

static bool
is_unreported(Keeper *keeper, int64 token, bool report)
{
	Claim *claim = claim_with_token(keeper, token);

	if (claim != NULL && report)
		claim->reported = true;
	return claim != NULL;
}

int
claims_unreported_in(Keeper *keeper, const Call *call, bool report)
{
	int count = 0;

	if (call->reply.token == 0)
		return 0;
	if (call->arguments.operation == OP_WATCH)
		return is_unreported(keeper, call->reply.token, report);
	foreach_item(item, call)
		count += item->succeeded && is_unreported(keeper, item->token, report);
	return count;
}

/* A caller never frees a call that has a claim, so the list stays good without the lock. */
static List *
calls_with_claims(Mailbox *mailbox)
{
	List *calls = NIL;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox_post_open_calls_again(mailbox);
	for (Stage stage = 0; stage < STAGE_COUNT; stage++)
	{
		foreach_call(call, mailbox, stage)
		{
			call->claim = dsa_get_address(lf_shared_area(), call->committed_claim);
			if (call->claim != NULL)
				calls = lappend(calls, call);
		}
	}
	LWLockRelease(&mailbox->lock);
	return calls;
}

static void
adopt(Keeper *keeper, Call *call)
{
	Claim *claim = call->claim;
	bool is_first = dlist_is_empty(&claim->calls);

	attach(call, claim);
	if (claim->token != 0)
	{
		set_key(keeper, claim, (uint64) claim->token);
		return;
	}
	call_forget_decision(call);
	foreach_item(item, call)
		item->lock = lock_find(&keeper->cache, item_name(item));
	if (is_first)
	{
		claim->has_slept = true;
		claim_find_locks(keeper, claim);
		enqueue(keeper, claim);
	}
}

void
claims_adopt(Keeper *keeper)
{
	List *calls = calls_with_claims(keeper->mailbox);
	const ListCell *cell;

	keeper->claims = claims_create(keeper->context, 64, NULL);
	foreach(cell, calls)
		reset(((Call *) lfirst(cell))->claim);
	foreach(cell, calls)
		adopt(keeper, lfirst(cell));
	list_free(calls);
}
