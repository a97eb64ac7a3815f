/*
 * endpoint.c
 *		The daemons behind the listening socket, and the certificate of each.
 *
 * A libmicrohttpd daemon keeps its certificate for life. So a new certificate
 * gets a new daemon on the same socket, and the old daemon stops accepting but
 * stays until its last connection has ended.
 */
#include "cli/serve/endpoint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/common/system.h"
#include "cli/serve/daemon.h"
#include "cli/serve/text_file.h"

typedef struct Generation
{
	struct Generation *older;
	struct MHD_Daemon *daemon;
	int listener; /* a duplicate, because a daemon that fails to start closes it */
	Tls tls;
	atomic_int connections;
} Generation;

static int shared_listener;
static int connection_limit;
static Generation *newest; /* the only one that accepts */

static bool
read_certificate(const ServeOptions *options, Tls *tls)
{
	if (options->tls_cert == NULL)
		return true;
	tls->cert = text_file_read_pem(options->tls_cert, "CERTIFICATE");
	tls->key = text_file_read_pem(options->tls_key, "PRIVATE KEY");
	return tls->cert != NULL && tls->key != NULL;
}

static void
end_generation(Generation *generation)
{
	if (generation->daemon != NULL)
	{
		MHD_stop_daemon(generation->daemon);
		close(generation->listener);
	}
	free(generation->tls.cert);
	free(generation->tls.key);
	free(generation);
}

bool
endpoint_reload(const ServeOptions *options)
{
	Generation *next = allocated(calloc(1, sizeof(Generation)));

	/* Given -1 for a socket, libmicrohttpd would open one of its own, on every address. */
	if (read_certificate(options, &next->tls) &&
		(next->listener = fcntl(shared_listener, F_DUPFD_CLOEXEC, 0)) >= 0)
		next->daemon =
			daemon_start(next->listener, &next->tls, connection_limit, &next->connections);
	if (next->daemon == NULL)
	{
		end_generation(next);
		return false;
	}
	if (newest != NULL)
		MHD_quiesce_daemon(newest->daemon);
	next->older = newest;
	newest = next;
	return true;
}

bool
endpoint_open(const ServeOptions *options, int listener, int max_connections)
{
	shared_listener = listener;
	connection_limit = max_connections;
	return endpoint_reload(options);
}

void
endpoint_tidy(void)
{
	for (Generation **link = &newest->older; *link != NULL;)
	{
		Generation *generation = *link;

		if (generation->connections > 0)
			link = &generation->older;
		else
		{
			*link = generation->older;
			end_generation(generation);
		}
	}
}

void
endpoint_refuse_newcomers(void)
{
	MHD_quiesce_daemon(newest->daemon);

	/* It cannot be closed yet, but this has it refuse newcomers, who can go elsewhere. */
	shutdown(shared_listener, SHUT_RDWR);
}

void
endpoint_close(void)
{
	while (newest != NULL)
	{
		Generation *generation = newest;

		newest = generation->older;
		end_generation(generation);
	}
	close(shared_listener);
}
