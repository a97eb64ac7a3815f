/*
 * acquire.h
 *		Requests for a lock, with or without a wait.
 */
#ifndef LOCKFENCE_SERVE_ACQUIRE_H
#define LOCKFENCE_SERVE_ACQUIRE_H

#include "cli/serve/request.h"

extern void handle_acquire(Request *request);

#endif
