/*
 * holders.c
 *		The grants that stand on one lock, and whether another fits beside them.
 *
 * Guarantee 1 is one comparison. Each grant allows so many at once, itself
 * included: an exclusive one allows one, and one that is held back none.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "lock/model/holders.h"

static Grant *
grant_at(const Holders *holders, int position)
{
	return list_nth(holders->grants, position);
}

/* Finds the first grant whose token is no lower than this one. */
static int
position_of(const Holders *holders, int64 token)
{
	int low = 0;
	int high = list_length(holders->grants);

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (grant_at(holders, middle)->lease.token < token)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int
capacity_of(const Grant *grant)
{
	return grant->lease.released ? 0 : terms_capacity(&grant->lease.terms);
}

static int
request_hash(const Terms *terms)
{
	if (terms->request_id[0] == '\0')
		return 0;
	return (int) hash_combine(string_hash(terms->request_id, sizeof(terms->request_id)),
							  string_hash(terms->holder, sizeof(terms->holder)));
}

void
holders_add(Holders *holders, Grant *grant)
{
	int position = position_of(holders, grant->lease.token);

	holders->grants = list_insert_nth(holders->grants, position, grant);
	holders->request_hashes =
		list_insert_nth_int(holders->request_hashes, position, request_hash(&grant->lease.terms));
	holders->capacity = Min(holders->capacity, capacity_of(grant));
}

void
holders_remove(Holders *holders, const Grant *grant)
{
	int position = position_of(holders, grant->lease.token);

	/* Only a restore can repeat a token. */
	while (grant_at(holders, position) != grant)
		position++;
	holders->grants = list_delete_nth_cell(holders->grants, position);
	holders->request_hashes = list_delete_nth_cell(holders->request_hashes, position);
	holders->knows_capacity = false;
}

void
holders_note_hold(Holders *holders)
{
	holders->capacity = 0;
}

int
holders_capacity(Holders *holders)
{
	const ListCell *cell;

	if (!holders->knows_capacity)
	{
		holders->capacity = LF_MAX_HOLDERS;
		foreach(cell, holders->grants)
			holders->capacity = Min(holders->capacity, capacity_of(lfirst(cell)));
		holders->knows_capacity = true;
	}
	return holders->capacity;
}

bool
holders_admit(Holders *holders, const Terms *terms)
{
	int count = list_length(holders->grants);

	return count < terms_capacity(terms) && count < holders_capacity(holders);
}

Grant *
holders_find(const Holders *holders, int64 token)
{
	int position = position_of(holders, token);

	if (position == list_length(holders->grants) ||
		grant_at(holders, position)->lease.token != token)
		return NULL;
	return grant_at(holders, position);
}

Grant *
holders_find_live(const Holders *holders, int64 token)
{
	Grant *grant = holders_find(holders, token);

	return grant != NULL && !grant->lease.released ? grant : NULL;
}

Grant *
holders_find_repeated(const Holders *holders, const Terms *terms)
{
	int hash = request_hash(terms);

	for (int position = list_length(holders->grants) - 1; position >= 0; position--)
	{
		Grant *grant;

		if (list_nth_int(holders->request_hashes, position) != hash)
			continue;
		grant = grant_at(holders, position);
		if (!grant->lease.released && terms_repeat(terms, &grant->lease.terms))
			return grant;
	}
	return NULL;
}

Grant *
holders_newest_known(const Holders *holders, int64 token)
{
	for (int position = list_length(holders->grants) - 1; position >= 0; position--)
	{
		const Lease *lease = &grant_at(holders, position)->lease;

		if (!lease->released && (!lease->unclaimed || lease->token == token))
			return grant_at(holders, position);
	}
	return NULL;
}
