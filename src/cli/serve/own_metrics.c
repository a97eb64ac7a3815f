/*
 * own_metrics.c
 *		The metrics of this server, which need no database.
 */
#include "cli/serve/own_metrics.h"

#include <stdatomic.h>

#include "cli/serve/clients.h"
#include "cli/serve/waiters.h"

#define STATUS_LIMIT 600
#define REQUESTS "lockfence_serve_requests_total"

static atomic_ullong answers[STATUS_LIMIT];
static atomic_bool reload_has_failed;

void
own_metrics_count_answer(unsigned int status)
{
	if (status > 0 && status < STATUS_LIMIT)
		answers[status]++;
}

void
own_metrics_note_reload(bool has_failed)
{
	reload_has_failed = has_failed;
}

static void
write_gauge(FILE *out, const char *name, const char *help, int value)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s gauge\n%s %d\n", name, help, name, name, value);
}

/* 503 is there from the start, so that Prometheus sees its first increase. */
static void
write_answers(FILE *out)
{
	fputs("# HELP " REQUESTS " Answers to requests about locks.\n# TYPE " REQUESTS " counter\n",
		  out);
	for (int status = 0; status < STATUS_LIMIT; status++)
	{
		unsigned long long count = answers[status];

		if (count > 0 || status == MHD_HTTP_SERVICE_UNAVAILABLE)
			fprintf(out, REQUESTS "{code=\"%d\"} %llu\n", status, count);
	}
}

void
own_metrics_write(FILE *out, bool database_is_up)
{
	write_gauge(out, "lockfence_up", "Whether the primary's metrics could be read.",
				database_is_up);
	write_gauge(out, "lockfence_serve_clients", "Open HTTP connections.", clients_count());
	write_gauge(out, "lockfence_serve_waiters", "Requests that wait for a lock here.",
				waiters_count());
	write_gauge(out, "lockfence_serve_reload_failed",
				"Whether a replaced secret or certificate could not be used.", reload_has_failed);
	write_answers(out);
}
