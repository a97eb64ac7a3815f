/*
 * ephemeral.c
 *		Grants that end with this session.
 *
 * The session lists their locks, and posts their release as it exits. The list
 * may say too much: the lock table knows whether a grant still belongs to the
 * session, and the keeper goes by that.
 *
 * A grant that a second connection has asked for by its request_id belongs to no
 * session. A delayed original looks just like a retry, so nobody can tell which
 * of the two connections has the holder.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/memutils.h"

#include "common/name_map.h"
#include "lock/backend/background.h"
#include "lock/backend/ephemeral.h"
#include "lock/model/store.h"

#define FIRST_PRUNING 256

typedef struct ListedLock
{
	bool shared; /* so the session may have several grants of it */
	char name[FLEXIBLE_ARRAY_MEMBER];
} ListedLock;

static Mailbox *listed_mailbox;
static NameMap *listed;
static int prune_at = FIRST_PRUNING;

static void
end_session(int code, Datum argument)
{
	Arguments arguments = {.operation = OP_END_SESSION, .terms.session = session_id()};
	const List *locks = name_map_values(listed);
	List *calls = NIL;
	const ListCell *cell;

	foreach(cell, locks)
		calls = background_add(calls, &arguments, ((const ListedLock *) lfirst(cell))->name, 0);
	background_post(listed_mailbox, calls, true);
}

static void
unlist(ListedLock *lock)
{
	name_map_remove(listed, lock->name);
	pfree(lock);
}

/* This ignores the clock, because a renewal may be on its way into the table. */
static bool
has_our_grant(Store *store, const char *name)
{
	Grant grant;

	store_seek(store, name);
	while (store_next(store, &grant))
	{
		if (grant.lease.terms.session == session_id() && !grant.lease.released &&
			grant.lease.expires_at != LEASE_ENDED)
			return true;
	}
	return false;
}

/* Grants also end without our knowing, and a pooled session can live for weeks. */
static void
prune(const Mailbox *mailbox)
{
	const List *locks = name_map_values(listed);
	const ListCell *cell;
	Store store;

	store_open(&store, mailbox->install.leases, mailbox->epoch);
	foreach(cell, locks)
	{
		ListedLock *lock = lfirst(cell);

		if (mailbox != listed_mailbox || !has_our_grant(&store, lock->name))
			unlist(lock);
	}
	store_close(&store);
	prune_at = Max(FIRST_PRUNING, 2 * name_map_count(listed));
}

static void
list(RequestItem *item, bool shared)
{
	ListedLock *lock = name_map_get(listed, item->name);

	item->newly_listed = lock == NULL;
	if (item->newly_listed)
	{
		size_t name_size = strlen(item->name) + 1;

		lock = MemoryContextAllocZero(TopMemoryContext, offsetof(ListedLock, name) + name_size);
		memcpy(lock->name, item->name, name_size);
		name_map_put(listed, lock->name, lock);
	}
	lock->shared |= shared;
}

void
ephemeral_before_acquire(Request *request)
{
	if (!request->arguments.ephemeral)
		return;

	if (listed == NULL)
	{
		listed = name_map_create(TopMemoryContext, 16);
		listed_mailbox = request->mailbox;
		before_shmem_exit(end_session, 0);
	}
	if (request->mailbox != listed_mailbox || name_map_count(listed) >= prune_at)
		prune(request->mailbox);
	listed_mailbox = request->mailbox;

	for (int i = 0; i < request->count; i++)
		list(&request->items[i], request->arguments.terms.shared);
}

void
ephemeral_after_acquire(const Request *request)
{
	for (int i = 0; i < request->count; i++)
	{
		const RequestItem *item = &request->items[i];

		if (item->newly_listed && !(item->succeeded && request->reply.ephemeral))
			unlist(name_map_get(listed, item->name));
	}

	if (request->reply.outcome == OUTCOME_YES && !request->reply.ephemeral &&
		(request->arguments.ephemeral || request->untied))
		ereport(
			WARNING,
			errmsg("grant with token %lld is not ephemeral", (long long) request->reply.token),
			errdetail("Its request_id has been used by more than one call. Only a release or the "
					  "end of its lease now ends it."));
}

void
ephemeral_after_release(const Request *request)
{
	for (int i = 0; listed != NULL && i < request->count; i++)
	{
		ListedLock *lock = name_map_get(listed, request->items[i].name);

		if (request->items[i].succeeded && lock != NULL && !lock->shared)
			unlist(lock);
	}
}
