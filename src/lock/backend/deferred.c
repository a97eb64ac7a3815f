/*
 * deferred.c
 *		Releases that take effect when the transaction ends.
 *
 * They are posted after the commit has become visible, so that the next holder
 * sees this one's writes. Nothing may fail by then, so each gets its envelope
 * when release() is called. Like any lock call, they outlive a rollback, to a
 * savepoint or altogether.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "lock/backend/call.h"
#include "lock/backend/deferred.h"
#include "lock/backend/guard.h"

typedef struct DeferredRelease
{
	int64 token;
	Mailbox *mailbox;
	Envelope *envelope;
} DeferredRelease;

/* By token, so that a release() repeated for each row costs no more shared memory. */
static HTAB *releases;

bool
has_deferred_release(void)
{
	return releases != NULL;
}

static void
post_releases(void)
{
	int64 left = hash_get_num_entries(releases);
	const DeferredRelease *release;
	HASH_SEQ_STATUS scan;

	hash_seq_init(&scan, releases);
	while ((release = hash_seq_search(&scan)) != NULL)
	{
		left--;
		if (release->envelope != NULL)
			call_errand(release->mailbox, release->envelope, left == 0);
	}
	releases = NULL; /* it goes with the transaction's memory */
}

static void
at_transaction_event(XactEvent event, void *argument)
{
	if (!has_deferred_release())
		return;
	if (event == XACT_EVENT_PRE_PREPARE)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has a pending lock release"),
				errhint("Release the lock after COMMIT PREPARED."));
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;

	/* Callbacks run in no useful order, and our guards would hold up the next grant. */
	lf_drop_guards();
	post_releases();
}

void
defer_release(Mailbox *mailbox, const Request *request)
{
	static bool registered;
	HASHCTL options = {.keysize = sizeof(int64),
					   .entrysize = sizeof(DeferredRelease),
					   .hcxt = TopTransactionContext};
	DeferredRelease *release;
	bool known;

	if (!registered)
		RegisterXactCallback(at_transaction_event, NULL);
	registered = true;
	if (releases == NULL)
		releases =
			hash_create("lockfence releases", 8, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	release = hash_search(releases, &request->token, HASH_ENTER, &known);
	if (!known)
		*release = (DeferredRelease){.token = request->token, .mailbox = mailbox};

	/* The first call counts, as it would have if it had taken effect at once. */
	if (release->envelope == NULL)
	{
		release->envelope = envelope_new(request);
		release->envelope->request.operation = OP_DEFERRED_RELEASE;
	}
}
