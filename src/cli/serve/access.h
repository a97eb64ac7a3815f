/*
 * access.h
 *		Who may make requests.
 *
 * A function that returns false has put the problem in request->answer.
 */
#ifndef LOCKFENCE_SERVE_ACCESS_H
#define LOCKFENCE_SERVE_ACCESS_H

#include "cli/serve/request.h"

/* Sets request->role. */
extern bool access_check_caller(Request *request, bool public_path);
extern bool access_check_content_type(Request *request);

#endif
