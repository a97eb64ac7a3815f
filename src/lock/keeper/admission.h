/*
 * admission.h
 *		Decides an acquire: grants it, refuses it, or lets it wait.
 */
#ifndef LOCKFENCE_ADMISSION_H
#define LOCKFENCE_ADMISSION_H

#include "lock/keeper/batch.h"

/* For a request that queue_next_due has given. */
extern void examine_acquire(Batch *batch, Request *request);

/* Whether the lock's policy lets the caller hold it so long. If not, the request is decided. */
extern bool passes_policy(Batch *batch, Request *request, const RequestItem *item, int64 duration);

#endif
