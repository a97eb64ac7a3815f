/* A gRPC connection to a port on loopback, without TLS. */
#include "grpc.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Before each message: a byte that says it is not compressed, and its length in four. */
#define PREFIX_BYTES 5

/* So large that the server never waits to send. */
#define WINDOW_BYTES (1 << 30)

static void
check(ssize_t code)
{
	if (code < 0)
		errx(EXIT_FAILURE, "HTTP/2: %s", nghttp2_strerror((int) code));
}

static int
on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
		  size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags, void *data)
{
	const char *key = (const char *) name;

	if (strcmp(key, "grpc-message") == 0 && value_length > 0)
		errx(EXIT_FAILURE, "%s", value);
	return 0;
}

static int
on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *chunk,
		size_t chunk_length, void *data)
{
	const Channel *channel = data;
	Method *method = nghttp2_session_get_stream_user_data(session, stream);
	Buffer *unread = &method->unread;

	buffer_append(unread, chunk, chunk_length);
	while (unread->length >= PREFIX_BYTES)
	{
		uint32_t length;

		memcpy(&length, unread->data + 1, sizeof(length));
		length = ntohl(length);
		if (unread->length - PREFIX_BYTES < length)
			break;
		method->on_reply(channel->owner, (Bytes){unread->data + PREFIX_BYTES, length});
		buffer_consume(unread, PREFIX_BYTES + length);
	}
	return 0;
}

static int
on_close(nghttp2_session *session, int32_t stream, uint32_t code, void *data)
{
	if (code != NGHTTP2_NO_ERROR)
		errx(EXIT_FAILURE, "HTTP/2: %s", nghttp2_http2_strerror(code));
	return 0;
}

void
grpc_connect(Channel *channel, int port, void *owner)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES};
	nghttp2_session_callbacks *callbacks;
	int on = 1;

	*channel = (Channel){.socket = socket(AF_INET, SOCK_STREAM, 0), .owner = owner};
	if (channel->socket < 0 ||
		setsockopt(channel->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
		connect(channel->socket, (struct sockaddr *) &address, sizeof(address)) != 0)
		err(EXIT_FAILURE, "could not connect to port %d", port);

	check(nghttp2_session_callbacks_new(&callbacks));
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
	check(nghttp2_session_client_new(&channel->session, callbacks, channel));
	nghttp2_session_callbacks_del(callbacks);
	check(nghttp2_submit_settings(channel->session, NGHTTP2_FLAG_NONE, &window, 1));
	check(nghttp2_session_set_local_window_size(channel->session, NGHTTP2_FLAG_NONE, 0,
												WINDOW_BYTES));
}

static ssize_t
provide_data(nghttp2_session *session, int32_t stream, uint8_t *chunk, size_t length,
			 uint32_t *flags, nghttp2_data_source *source, void *data)
{
	Method *method = source->ptr;

	if (method->unsent.length == 0)
		return NGHTTP2_ERR_DEFERRED;
	if (length > method->unsent.length)
		length = method->unsent.length;
	memcpy(chunk, method->unsent.data, length);
	buffer_consume(&method->unsent, length);
	if (method->unsent.length == 0 && !method->streams)
		*flags |= NGHTTP2_DATA_FLAG_EOF;
	return (ssize_t) length;
}

static nghttp2_nv
header(const char *name, const char *value)
{
	return (nghttp2_nv){(uint8_t *) name, (uint8_t *) value, strlen(name), strlen(value), 0};
}

static void
open_stream(Channel *channel, Method *method)
{
	nghttp2_data_provider body = {{.ptr = method}, provide_data};
	nghttp2_nv headers[] = {
		header(":method", "POST"),
		header(":scheme", "http"),
		header(":authority", "127.0.0.1"),
		header(":path", method->path),
		header("content-type", "application/grpc"),
		header("te", "trailers"),
	};

	method->stream = nghttp2_submit_request(channel->session, NULL, headers,
											sizeof(headers) / sizeof(headers[0]), &body, method);
	check(method->stream);
}

void
grpc_call(Channel *channel, Method *method, Buffer *request)
{
	uint32_t length = htonl(request->length);

	buffer_append(&method->unsent, "", 1);
	buffer_append(&method->unsent, &length, sizeof(length));
	buffer_append(&method->unsent, request->data, request->length);
	request->length = 0;

	/* Resuming fails, harmlessly, if the stream is still sending. */
	if (method->streams && method->stream != 0)
		nghttp2_session_resume_data(channel->session, method->stream);
	else
		open_stream(channel, method);
}

/* The frames are joined, so that a request is one write. */
void
grpc_flush(Channel *channel)
{
	Buffer *output = &channel->output;
	const uint8_t *frame;
	ssize_t length;

	while ((length = nghttp2_session_mem_send(channel->session, &frame)) > 0)
		buffer_append(output, frame, length);
	check(length);
	while (output->length > 0)
	{
		length = write(channel->socket, output->data, output->length);
		if (length < 0)
			err(EXIT_FAILURE, "write");
		buffer_consume(output, length);
	}
}

void
grpc_read(Channel *channel)
{
	uint8_t input[65536];
	ssize_t length = read(channel->socket, input, sizeof(input));

	if (length <= 0)
		errx(EXIT_FAILURE, "the connection is lost");
	check(nghttp2_session_mem_recv(channel->session, input, length));
	grpc_flush(channel);
}
