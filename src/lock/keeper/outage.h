/*
 * outage.h
 *		Finds out when the database could not confirm a lock call, for grace.
 */
#ifndef LOCKFENCE_OUTAGE_H
#define LOCKFENCE_OUTAGE_H

#include "lock/keeper/state.h"

/* The moment by which a batch judges leases. */
extern Moment outage_moment(Keeper *keeper, TimestampTz now);

/* Before a batch commits: whether it must be flushed to serve as the probe. */
extern bool outage_needs_flush(const Batch *batch);

/* Makes the committed batch the probe, if none is awaited and its confirmation would tell. */
extern void outage_note_commit(const Batch *batch);

/* Looks at the standbys' progress. Returns when to call it again. */
extern TimestampTz outage_review(Keeper *keeper, TimestampTz now);

/* For an idle keeper that gives up its slot. No confirmation is due until a call needs one. */
extern void outage_pause(Keeper *keeper, TimestampTz now);

#endif
