/*
 * own_metrics.h
 *		The metrics of this server, which need no database.
 */
#ifndef LOCKFENCE_SERVE_OWN_METRICS_H
#define LOCKFENCE_SERVE_OWN_METRICS_H

#include <stdbool.h>
#include <stdio.h>

/* A status of 0, for a client that hung up, is not counted. */
extern void own_metrics_count_answer(unsigned int status);

/* Whether a file has changed and could not be used. */
extern void own_metrics_note_reload(bool has_failed);

extern void own_metrics_write(FILE *out, bool database_is_up);

#endif
