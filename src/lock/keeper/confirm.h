/*
 * confirm.h
 *		Answers decided calls, once the quorum has their commit.
 */
#ifndef LOCKFENCE_CONFIRM_H
#define LOCKFENCE_CONFIRM_H

#include "lock/keeper/state.h"

/* It never blocks. Returns when to call it again, if the latch is not set before. */
extern TimestampTz confirm_decided(Keeper *keeper, TimestampTz now);

/* Fails the undecided calls. Those with a claim and background calls stay, unless "all" is set. */
extern void fail_undecided(Keeper *keeper, const char *reason, bool all, TimestampTz now);

#endif
