/*
 * inspect.h
 *		Who holds a lock.
 */
#ifndef LOCKFENCE_SERVE_INSPECT_H
#define LOCKFENCE_SERVE_INSPECT_H

#include "cli/serve/request.h"

extern void handle_inspect(Request *request);

#endif
