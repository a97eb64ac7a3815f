/*
 * claim_index.c
 *		Finds claims by their request, or by their token.
 *
 * A queued claim is filed by its request_id. Only so many blocking calls can share
 * one as there are connections. Any number of enqueued requests can, so their key
 * covers their names too.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "lock/keeper/claim_index.h"

/* No token has this bit, so one table holds all kinds of key. */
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

void
index_start(Keeper *keeper)
{
	keeper->claims = claims_create(keeper->context, 64, NULL);
}

static uint64
hash_text(const char *string, uint64 seed)
{
	return hash_bytes_extended((const unsigned char *) string, (int) strlen(string), seed);
}

static uint64
key_of(Oid owner, const char *holder, const char *request_id)
{
	return request_id[0] == '\0' ? 0 : ID_KEY | hash_text(request_id, hash_text(holder, owner));
}

uint64
identity_of(const Call *call)
{
	const Terms *terms = &call->arguments.terms;
	uint64 seed = key_of(terms->owner, terms->holder, terms->request_id);
	uint64 sum = 0;

	foreach_item(item, call)
		sum += hash_text(item_name(item), seed);
	return ID_KEY | sum;
}

static Claim *
first_with_key(Keeper *keeper, uint64 key)
{
	const Entry *entry = claims_lookup(keeper->claims, key);

	return entry != NULL ? entry->first : NULL;
}

void
index_remove(Keeper *keeper, Claim *claim)
{
	Entry *entry;
	Claim **link;

	if (claim->key == 0)
		return;
	entry = claims_lookup(keeper->claims, claim->key);
	for (link = &entry->first; *link != claim;)
		link = &(*link)->next_with_key;
	*link = claim->next_with_key;
	if (entry->first == NULL)
		claims_delete_item(keeper->claims, entry);
	claim->key = 0;
}

static void
set_key(Keeper *keeper, Claim *claim, uint64 key)
{
	Entry *entry;
	bool found;

	if (key == claim->key)
		return;
	index_remove(keeper, claim);
	entry = claims_insert(keeper->claims, key, &found);
	claim->key = key;
	claim->next_with_key = found ? entry->first : NULL;
	entry->first = claim;
}

void
index_by_request(Keeper *keeper, Claim *claim)
{
	set_key(keeper, claim,
			claim->identity != 0
				? claim->identity
				: key_of(claim->wish.owner, claim_holder(claim), claim_request_id(claim)));
}

void
index_by_token(Keeper *keeper, Claim *claim, int64 token)
{
	set_key(keeper, claim, (uint64) token);
}

Claim *
claim_with_token(Keeper *keeper, int64 token)
{
	return first_with_key(keeper, (uint64) token);
}

static bool
has_request_id(const Claim *claim, const Terms *terms)
{
	return claim->wish.owner == terms->owner && strcmp(claim_holder(claim), terms->holder) == 0 &&
		   strcmp(claim_request_id(claim), terms->request_id) == 0;
}

bool
claim_has_names_of(Keeper *keeper, Claim *claim, const Call *call)
{
	uint64 mark = ++keeper->last_mark;

	if (claim->count != call->count)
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

/* A withdrawn request keeps only the hash of its names. */
Claim *
claim_with_identity(Keeper *keeper, const Call *call)
{
	const Terms *terms = &call->arguments.terms;
	Claim *claim = terms->request_id[0] != '\0' ? first_with_key(keeper, identity_of(call)) : NULL;

	for (; claim != NULL; claim = claim->next_with_key)
	{
		if (has_request_id(claim, terms) &&
			(claim->wish.operation == OP_WITHDRAW || claim_has_names_of(keeper, claim, call)))
			return claim;
	}
	return NULL;
}

List *
claims_with_request_id(Keeper *keeper, const Terms *terms)
{
	Claim *claim = first_with_key(keeper, key_of(terms->owner, terms->holder, terms->request_id));
	List *claims = NIL;

	for (; claim != NULL; claim = claim->next_with_key)
	{
		if (has_request_id(claim, terms))
			claims = lappend(claims, claim);
	}
	return claims;
}
