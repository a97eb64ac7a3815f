/*
 * daemon.c
 *		The libmicrohttpd server: from a connection's bytes to a route's handler.
 *
 * Each connection has a thread, so handlers simply block. libmicrohttpd calls
 * on_request() once with the headers, once for each piece of the body, and
 * once at its end; it takes an answer only at the first and the last.
 */
#include "cli/serve/daemon.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/message.h"
#include "cli/serve/access.h"
#include "cli/serve/access_log.h"
#include "cli/serve/clients.h"
#include "cli/serve/drain.h"
#include "cli/serve/own_metrics.h"
#include "cli/serve/routes.h"

/* jansson recurses up to 2,048 levels deep. Pages that stay untouched cost nothing. */
#define THREAD_STACK_BYTES ((size_t) 2 * 1024 * 1024)
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

/*
 * A refused body up to this size is read before the answer is sent. Closing a
 * socket with bytes unread resets it, and the client may never see the answer.
 */
#define MAX_DISCARDED_BYTES (4ULL * 1024 * 1024)

static atomic_bool started;

static Client *
client_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static unsigned long long
announced_bytes(const Request *request)
{
	const char *length = request->head.headers[HEADER_CONTENT_LENGTH];

	return length != NULL ? strtoull(length, NULL, 10) : 0;
}

static bool
refuse_size(Request *request)
{
	return answer_problem(&request->answer, PROBLEM_TOO_LARGE, "the limit is %d bytes",
						  REQUEST_MAX_BODY_BYTES);
}

static bool
check_body_headers(Request *request)
{
	bool has_body =
		announced_bytes(request) > 0 || request->head.headers[HEADER_TRANSFER_ENCODING] != NULL;

	if ((has_body || request->route->takes_body) && !access_check_content_type(request))
		return false;
	return announced_bytes(request) <= REQUEST_MAX_BODY_BYTES || refuse_size(request);
}

static enum MHD_Result
send_answer(const Request *request)
{
	if (route_is_for_locks(request->head.path))
		own_metrics_count_answer(request->answer.status);
	client_enter(client_of(request->connection), CLIENT_READING);
	return answer_send(&request->answer, request->connection,
					   !drain_has_begun() && !request->head.body_end_unknown);
}

static enum MHD_Result
on_headers(Request *request, const char *method, const char *target, const char *version)
{
	Head *head = &request->head;

	client_enter(client_of(request->connection), CLIENT_UPLOADING);
	if (head_read(head, request->connection, method, target, version, &request->answer) &&
		access_check_caller(request, route_is_public(head->path)) &&
		route_request(request, method, head->path) && check_body_headers(request))
		return MHD_YES;
	if (head->body_end_unknown || head->headers[HEADER_EXPECT] != NULL ||
		announced_bytes(request) > MAX_DISCARDED_BYTES)
		return send_answer(request);
	return MHD_YES;
}

static void
on_body_piece(Request *request, const char *piece, size_t bytes)
{
	if (request->answer.status != 0)
		return;
	if (bytes > REQUEST_MAX_BODY_BYTES - request->body_bytes)
	{
		refuse_size(request);
		return;
	}
	memcpy(request->body + request->body_bytes, piece, bytes);
	request->body_bytes += bytes;
}

static enum MHD_Result
on_body_end(Request *request)
{
	if (!client_enter(client_of(request->connection), CLIENT_SERVED))
		return MHD_NO;
	if (request->answer.status == 0)
		request->route->handle(request);
	return send_answer(request);
}

static enum MHD_Result
on_request(void *context, struct MHD_Connection *connection, const char *target, const char *method,
		   const char *version, const char *piece, size_t *piece_bytes, void **state)
{
	Request *request = *state;

	(void) context;
	if (request == NULL)
	{
		*state = request = allocated(calloc(1, sizeof(Request)));
		request->connection = connection;
		request->arrival = clock_now();
		return on_headers(request, method, target, version);
	}
	if (*piece_bytes == 0)
		return on_body_end(request);
	on_body_piece(request, piece, *piece_bytes);
	*piece_bytes = 0;
	return MHD_YES;
}

static void
on_request_end(void *context, struct MHD_Connection *connection, void **state,
			   enum MHD_RequestTerminationCode reason)
{
	Request *request = *state;

	(void) context;
	(void) reason;
	if (request == NULL)
		return;
	client_enter(client_of(connection), CLIENT_IDLE);
	access_log_write(request);
	head_free(&request->head);
	json_decref(request->fields);
	free(request->answer.body);
	free(request);
	*state = NULL;
}

static void
on_connection(void *context, struct MHD_Connection *connection, void **client,
			  enum MHD_ConnectionNotificationCode event)
{
	atomic_int *connections = context;

	*connections += event == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1;
	if (event == MHD_CONNECTION_NOTIFY_STARTED)
		*client = client_open(
			MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
	else
		client_close(*client);
}

/* Decoded here, "%00" would cut the path short unseen. request.c does the decoding. */
static size_t
keep_escapes(void *context, struct MHD_Connection *connection, char *text)
{
	(void) context;
	(void) connection;
	return strlen(text);
}

/* Once it runs, the library reports only clients' mistakes, with which they could fill the log. */
static void PRINTF_LIKE(2, 0) log_startup(void *context, const char *format, va_list arguments)
{
	char text[512];

	(void) context;
	if (started)
		return;
	vsnprintf(text, sizeof(text), format, arguments);
	message("%.*s", (int) strcspn(text, "\n"), text);
}

struct MHD_Daemon *
daemon_start(int listener, const Tls *pem, int max_connections, atomic_int *connections)
{
	bool tls = pem->cert != NULL;
	unsigned int flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
						 MHD_USE_ITC | MHD_USE_ERROR_LOG | (tls ? MHD_USE_TLS : 0);
	struct MHD_OptionItem tls_options[] = {
		{tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, pem->cert},
		{MHD_OPTION_HTTPS_MEM_KEY, 0, pem->key},
		{MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
		{MHD_OPTION_END, 0, NULL},
	};

	/* clang-format off */
	struct MHD_Daemon *daemon = MHD_start_daemon(
		flags, 0, NULL, NULL, on_request, NULL,
		MHD_OPTION_EXTERNAL_LOGGER, log_startup, NULL,
		MHD_OPTION_LISTEN_SOCKET, listener,
		MHD_OPTION_CONNECTION_LIMIT, (unsigned int) max_connections,
		MHD_OPTION_THREAD_STACK_SIZE, THREAD_STACK_BYTES,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, connections,
		MHD_OPTION_NOTIFY_COMPLETED, on_request_end, NULL,
		MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
		MHD_OPTION_ARRAY, tls_options,
		MHD_OPTION_END);
	/* clang-format on */

	started = true;
	if (daemon == NULL)
		message("could not start %s",
				tls ? "TLS; is the key the certificate's, and without a passphrase?"
					: "the server");
	return daemon;
}
