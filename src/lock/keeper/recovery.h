/*
 * recovery.h
 *		Sets the keeper's memory up, and does so again after an error that it can survive.
 */
#ifndef LOCKFENCE_RECOVERY_H
#define LOCKFENCE_RECOVERY_H

#include "lock/keeper/state.h"

/* Forgets all that an aborted batch may have changed, and goes on from the mailbox. */
extern void start_afresh(Keeper *keeper);

/* Call it in PG_CATCH. Returns false if the keeper must exit. */
extern bool recover_from_error(Keeper *keeper);

#endif
