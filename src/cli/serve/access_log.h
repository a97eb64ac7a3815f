/*
 * access_log.h
 *		A line of JSON for each request.
 */
#ifndef LOCKFENCE_SERVE_ACCESS_LOG_H
#define LOCKFENCE_SERVE_ACCESS_LOG_H

#include "cli/serve/request.h"

/* "-" is the standard output, and NULL no log. Returns false after a message. */
extern bool access_log_open(const char *path);

/* After the file was rotated. If that fails, the old file stays in use. */
extern void access_log_reopen(void);

extern void access_log_write(const Request *request);

#endif
