/*
 * outage.h
 *		Finds out when the database could not confirm a lock call, for grace.
 */
#ifndef LOCKFENCE_OUTAGE_H
#define LOCKFENCE_OUTAGE_H

#include "lock/ipc/mailbox.h"

extern void outage_start(Mailbox *keepers_mailbox);

/* Call whenever the tables could be locked. Returns the batch's moment. */
extern Moment outage_begin_batch(Quorum required);

/* Call for each commit that was flushed, with its batch's time. */
extern void outage_note_flush(XLogRecPtr position, TimestampTz made_at);

/* Looks at the standbys' progress. Returns when to call it again. */
extern TimestampTz outage_review(void);

/*
 * For a lease that is over at this moment: whether it is not after all, because
 * of an outage that the moment then includes. May wait a second to find out.
 */
extern bool outage_saves(const Lease *lease, Moment *at);

#endif
