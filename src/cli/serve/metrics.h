/*
 * metrics.h
 *		/metrics, in Prometheus's text format.
 */
#ifndef LOCKFENCE_SERVE_METRICS_H
#define LOCKFENCE_SERVE_METRICS_H

#include "cli/serve/request.h"

extern void handle_metrics(Request *request);

#endif
