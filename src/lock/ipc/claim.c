/*
 * claim.c
 *		A claim in shared memory, and the roster.
 *
 * The roster lists the queued claims that outlast their calls, as of the keeper's
 * last commit. A new keeper and the view of waiters find them there, and find the
 * other claims through their calls.
 */
#include "postgres.h"

#include "lock/ipc/claim.h"

Claim *
claim_at(dsa_pointer address)
{
	return dsa_get_address(lf_shared_area(), address);
}

Claim *
claim_create(const Call *call)
{
	const Arguments *arguments = &call->arguments;
	const Terms *terms = &arguments->terms;
	const char *strings[] = {terms->holder, terms->request_id, arguments->run};
	int32 count = arguments->operation == OP_WITHDRAW ? 0 : call->count;
	size_t size = offsetof(Claim, places) + count * sizeof(Place);
	dsa_pointer address;
	Claim *claim;
	char *end;

	for (size_t i = 0; i < lengthof(strings); i++)
		size += strlen(strings[i]) + 1;
	if (count > 0)
		size += call->size - call->names_start;
	address = dsa_allocate(lf_shared_area(), size);
	claim = claim_at(address);
	*claim = (Claim){.self = address,
					 .size = (int32) size,
					 .count = count,
					 .place = call->arrival,
					 .since = call->posted_at,
					 .wish = {.operation = arguments->operation,
							  .wanted = arguments->wanted,
							  .ttl = terms->ttl,
							  .grace = terms->grace,
							  .session = arguments->ephemeral ? terms->session : 0,
							  .owner = terms->owner,
							  .max_holders = terms->max_holders,
							  .shared = terms->shared,
							  .durable = terms->durable}};

	end = (char *) &claim->places[count];
	for (size_t i = 0; i < lengthof(strings); i++)
		end = stpcpy(end, strings[i]) + 1;
	for (int i = 0; i < count; i++)
		end = stpcpy(end, item_name(&call->items[i])) + 1;
	return claim;
}

void
claim_free(Claim *claim)
{
	Assert(!claim->is_on_roster);
	dsa_free(lf_shared_area(), claim->self);
}

static const char *
after(const char *string)
{
	return string + strlen(string) + 1;
}

const char *
claim_holder(const Claim *claim)
{
	return (const char *) &claim->places[claim->count];
}

const char *
claim_request_id(const Claim *claim)
{
	return after(claim_holder(claim));
}

const char *
claim_run(const Claim *claim)
{
	return after(claim_request_id(claim));
}

const char *
claim_first_name(const Claim *claim)
{
	return after(claim_run(claim));
}

void
claim_get_terms(const Claim *claim, Terms *terms)
{
	const Wish *wish = &claim->wish;

	terms->ttl = wish->ttl;
	terms->grace = wish->grace;
	terms->session = wish->session;
	terms->owner = wish->owner;
	terms->max_holders = wish->max_holders;
	terms->shared = wish->shared;
	terms->durable = wish->durable;
	strlcpy(terms->holder, claim_holder(claim), sizeof(terms->holder));
	strlcpy(terms->request_id, claim_request_id(claim), sizeof(terms->request_id));
}

void
roster_set(Mailbox *mailbox, Claim *claim, bool is_on_roster)
{
	dsa_pointer *first = &mailbox->roster[claim->place % ROSTER_PARTS];

	Assert(LWLockHeldByMeInMode(&mailbox->lock, LW_EXCLUSIVE));
	if (claim->is_on_roster == is_on_roster)
		return;
	claim->is_on_roster = is_on_roster;
	if (is_on_roster)
	{
		claim->previous = InvalidDsaPointer;
		claim->next = *first;
	}
	*(DsaPointerIsValid(claim->previous) ? &claim_at(claim->previous)->next : first) =
		is_on_roster ? claim->self : claim->next;
	if (DsaPointerIsValid(claim->next))
		claim_at(claim->next)->previous = is_on_roster ? claim->self : claim->previous;
}

void
roster_clear(Mailbox *mailbox)
{
	for (int part = 0; part < ROSTER_PARTS; part++)
	{
		Claim *claim;

		while ((claim = claim_at(mailbox->roster[part])) != NULL)
		{
			roster_set(mailbox, claim, false);
			claim_free(claim);
		}
	}
}
