/*
 * outage.h
 *		Finds out when the database could not confirm a lock call, for grace.
 */
#ifndef LOCKFENCE_OUTAGE_H
#define LOCKFENCE_OUTAGE_H

#include "lock/keeper/state.h"

/* The moment by which a batch judges leases. Its quorum must be known. */
extern Moment outage_moment(const Batch *batch, TimestampTz now);

/* Returns whether the open batch must be flushed, so that it can serve as the probe. */
extern bool outage_needs_flush(const Batch *batch);

/* Makes the committed batch the probe, if none is awaited and its confirmation would tell. */
extern void outage_note_commit(const Batch *batch);

/* Ask the first, and give its answer to the second, which returns when to ask again. */
extern bool outage_probe_is_confirmed(const Keeper *keeper);
extern TimestampTz outage_review(Keeper *keeper, bool is_confirmed, TimestampTz now);

/* An idle keeper calls this as it gives way. No confirmation is due until the next call. */
extern void outage_pause(Keeper *keeper, TimestampTz now);

#endif
