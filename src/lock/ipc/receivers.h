/*
 * receivers.h
 *		Who is at the other end of this server's WAL senders.
 */
#ifndef LOCKFENCE_RECEIVERS_H
#define LOCKFENCE_RECEIVERS_H

#include "access/xlogdefs.h"

typedef struct Receiver
{
	pid_t sender_pid;
	bool is_synchronous; /* synchronous_standby_names matches it */
	bool is_promotable;	 /* it is a physical standby, and not a backup tool or a subscriber */
	XLogRecPtr flushed;
} Receiver;

/*
 * Steps through the receivers that stream this server's WAL. Start with *slot
 * at 0. Returns false after the last one.
 */
extern bool receivers_next(int *slot, Receiver *receiver);

/*
 * Under FIRST, whether each standby that the server now calls synchronous has
 * flushed that position. ANY chooses none, so then this is true.
 */
extern bool receivers_chosen_have_flushed(XLogRecPtr position);

/* Standbys that are connected, but have yet to catch up. No lock call waits for them. */
extern int receivers_catching_up(void);

#endif
