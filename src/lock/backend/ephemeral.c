/*
 * ephemeral.c
 *		Grants that end with this session.
 *
 * The session lists their locks, and posts their release as it exits. The list may say
 * too much: the lock table knows to which session a grant is tied now, and the
 * keeper goes by that.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/hsearch.h"

#include "lock/backend/call.h"
#include "lock/backend/ephemeral.h"
#include "lock/model/store.h"

#define FIRST_PRUNING 256

static Mailbox *tied_mailbox;
static HTAB *ties; /* of lock names */
static int64 prune_at = FIRST_PRUNING;

int64
session_id(void)
{
	static int64 id;

	while (id == 0)
	{
		if (!pg_strong_random(&id, sizeof(id)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("could not generate a random session id"));
	}
	return id;
}

static void
release_ties(int code, Datum argument)
{
	int64 left = hash_get_num_entries(ties);
	HASH_SEQ_STATUS scan;
	const char *name;

	hash_seq_init(&scan, ties);
	while ((name = hash_seq_search(&scan)) != NULL)
	{
		Request request = {.operation = OP_END_SESSION, .claim.session = session_id()};

		strlcpy(request.name, name, sizeof(request.name));
		call_errand(tied_mailbox, envelope_new(&request), --left == 0);
	}
}

/* Grants also end without our knowing, and a pooled session can live for weeks. */
static void
prune_ties(const Mailbox *mailbox)
{
	HASH_SEQ_STATUS scan;
	const char *name;

	hash_seq_init(&scan, ties);
	while ((name = hash_seq_search(&scan)) != NULL)
	{
		Lease lease;

		/* Not by the clock: a renewal may be on its way into the table. */
		if (mailbox != tied_mailbox || !store_peek(mailbox, name, &lease) ||
			lease.claim.session != session_id() || lease.released ||
			lease.expires_at == LEASE_ENDED)
			ephemeral_forget(name);
	}
	prune_at = Max(FIRST_PRUNING, 2 * hash_get_num_entries(ties));
}

bool
ephemeral_remember(Mailbox *mailbox, const char *name)
{
	bool known;

	if (ties == NULL)
	{
		HASHCTL options = {.keysize = LF_MAX_NAME_BYTES + 1, .entrysize = LF_MAX_NAME_BYTES + 1};

		ties = hash_create("lockfence ephemeral grants", 16, &options, HASH_ELEM | HASH_STRINGS);
		before_shmem_exit(release_ties, 0);
	}
	if (mailbox != tied_mailbox || hash_get_num_entries(ties) >= prune_at)
		prune_ties(mailbox);
	tied_mailbox = mailbox;

	(void) hash_search(ties, name, HASH_ENTER, &known);
	return !known;
}

void
ephemeral_forget(const char *name)
{
	if (ties != NULL)
		(void) hash_search(ties, name, HASH_REMOVE, NULL);
}
