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
#include "utils/memutils.h"

#include "lock/call.h"
#include "lock/deferred.h"
#include "lock/guard.h"

typedef struct DeferredRelease
{
	dlist_node link;
	Mailbox *mailbox;
	Envelope *envelope;
} DeferredRelease;

static dlist_head releases = DLIST_STATIC_INIT(releases);

bool
has_deferred_release(void)
{
	return !dlist_is_empty(&releases);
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
	while (has_deferred_release())
	{
		const DeferredRelease *release =
			dlist_container(DeferredRelease, link, dlist_pop_head_node(&releases));

		call_errand(release->mailbox, release->envelope, !has_deferred_release());
	}
}

void
defer_release(Mailbox *mailbox, const Request *request)
{
	static bool registered;
	DeferredRelease *release = MemoryContextAlloc(TopTransactionContext, sizeof(DeferredRelease));

	if (!registered)
		RegisterXactCallback(at_transaction_event, NULL);
	registered = true;

	release->mailbox = mailbox;
	release->envelope = envelope_new(request);
	release->envelope->request.operation = OP_DEFERRED_RELEASE;
	dlist_push_tail(&releases, &release->link);
}
