/*
 * deferred.c
 *		Calls that are posted when the transaction ends.
 *
 * That is after the commit has become visible and its cache invalidations have
 * been sent, so that the next holder sees all that this one did. Nothing may
 * fail by then, so they get their memory when they are asked for. Like any lock
 * call, they outlive a rollback, to a savepoint or altogether.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "common/name_map.h"
#include "lock/backend/background.h"
#include "lock/backend/caller.h"
#include "lock/backend/deferred.h"
#include "lock/backend/guard.h"
#include "lock/model/store.h"

typedef struct DeferredRelease
{
	int64 token;
	char name[FLEXIBLE_ARRAY_MEMBER];
} DeferredRelease;

/* These go with the transaction's memory. */
static List *calls;
static NameMap *releases; /* the latest of each lock */
static NameMap *releases_by_token;
static NameMap *releases_by_request;
static List *unfiled_releases; /* that are not yet in releases_by_request */

static Mailbox *calls_mailbox;

bool
has_deferred_release(void)
{
	return releases != NULL;
}

static void
at_transaction_event(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_PREPARE && has_deferred_release())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has a pending lock release"),
				errhint("Release the lock after COMMIT PREPARED."));
}

static void
at_resource_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *argument)
{
	if (!transaction_is_over(phase))
		return;

	/* Callbacks run in no useful order, and our guards would hold up the next grant. */
	lf_drop_guards();
	background_post(calls_mailbox, calls, has_deferred_release());
	calls = unfiled_releases = NIL;
	releases = NULL;
}

/* What fail was given holds for its one lock, so it shares no call. */
static void
defer(const Request *request, const char *name, int64 token)
{
	MemoryContext caller_context = MemoryContextSwitchTo(TopTransactionContext);

	calls = request->arguments.is_failure ? lappend(calls, call_for(request))
										  : background_add(calls, &request->arguments, name, token);
	calls_mailbox = request->mailbox;
	MemoryContextSwitchTo(caller_context);
}

static void
watch_transactions(void)
{
	static bool registered;

	if (!registered)
	{
		RegisterXactCallback(at_transaction_event, NULL);
		RegisterResourceReleaseCallback(at_resource_release, NULL);
	}
	registered = true;
}

static void
file_release(NameMap *map, const char *key, DeferredRelease *release)
{
	name_map_put(map, MemoryContextStrdup(TopTransactionContext, key), release);
}

static void
defer_release(const Request *request, const RequestItem *item)
{
	const char *key = psprintf("%lld %s", (long long) item->token, item->name);
	size_t name_size = strlen(item->name) + 1;
	MemoryContext caller_context;
	DeferredRelease *release;

	/* The first call counts, as it would have if it had taken effect at once. */
	if (name_map_get(releases_by_token, key) != NULL)
		return;
	defer(request, item->name, item->token);

	caller_context = MemoryContextSwitchTo(TopTransactionContext);
	release = palloc(offsetof(DeferredRelease, name) + name_size);
	release->token = item->token;
	memcpy(release->name, item->name, name_size);
	name_map_put(releases, release->name, release);
	file_release(releases_by_token, key, release);
	unfiled_releases = lappend(unfiled_releases, release);
	MemoryContextSwitchTo(caller_context);
}

void
defer_releases(const Request *request)
{
	Request deferred = *request;

	watch_transactions();
	if (releases == NULL)
	{
		releases_by_token = name_map_create(TopTransactionContext, request->count);
		releases_by_request = name_map_create(TopTransactionContext, 1);
		releases = name_map_create(TopTransactionContext, request->count);
	}
	deferred.arguments.operation = OP_DEFERRED_RELEASE;
	for (int i = 0; i < request->count; i++)
	{
		if (request->items[i].succeeded)
			defer_release(&deferred, &request->items[i]);
	}
}

static bool
find_lease(const Request *request, const DeferredRelease *release, Lease *lease)
{
	const Mailbox *mailbox = request->mailbox;

	return store_peek(mailbox->install.leases, mailbox->epoch, release->name, release->token,
					  lease);
}

static bool
find_live(const Request *request, const DeferredRelease *release, Lease *lease)
{
	return release != NULL && find_lease(request, release, lease) &&
		   lease_is_live(lease, mailbox_moment(request->mailbox));
}

/* The key has all that terms_repeat compares. */
static char *
request_key(const char *name, const Terms *terms)
{
	return psprintf("%u %d %zu %zu %s%s%s", terms->owner, terms->shared, strlen(terms->request_id),
					strlen(terms->holder), terms->request_id, terms->holder, name);
}

/* Only the table knows a grant's request_id. It is read once, and only if an acquire has one. */
static void
file_by_request(const Request *request)
{
	while (unfiled_releases != NIL)
	{
		DeferredRelease *release = llast(unfiled_releases);
		Lease lease;

		if (find_lease(request, release, &lease) && lease.terms.request_id[0] != '\0')
		{
			const char *key = request_key(release->name, &lease.terms);
			const DeferredRelease *other = name_map_get(releases_by_request, key);

			/* A request is granted anew only after its earlier grant has ended. */
			if (other == NULL || other->token < release->token)
				file_release(releases_by_request, key, release);
		}
		unfiled_releases = list_delete_last(unfiled_releases);
	}
}

bool
deferred_release_is_repeated(const Request *request)
{
	const Terms *terms = &request->arguments.terms;

	if (!has_deferred_release() || terms->request_id[0] == '\0')
		return false;
	file_by_request(request);
	for (int i = 0; i < request->count; i++)
	{
		const char *key = request_key(request->items[i].name, terms);
		Lease lease;

		if (find_live(request, name_map_get(releases_by_request, key), &lease))
			return true;
	}
	return false;
}

static bool
is_in_way(const Request *request, const DeferredRelease *release)
{
	Lease lease;

	return find_live(request, release, &lease) &&
		   (terms_capacity(&lease.terms) == 1 || terms_capacity(&request->arguments.terms) == 1);
}

const char *
deferred_release_in_way(const Request *request)
{
	const char *name = NULL;

	if (!has_deferred_release())
		return NULL;
	for (int i = 0; i < request->count; i++)
	{
		bool in_way = is_in_way(request, name_map_get(releases, request->items[i].name));

		if (in_way)
			name = request->items[i].name;

		/* One lock in the way stops a set, but acquire_any can wait for any other. */
		if (in_way == (request->arguments.wanted == ALL_ITEMS))
			return in_way ? name : NULL;
	}
	return name;
}

void
defer_review_of_completion(const Request *note)
{
	Request review = *note;

	review.arguments.operation = OP_REVIEW_COMPLETION;
	watch_transactions();
	defer(&review, note->items[0].name, note->items[0].token);
}
