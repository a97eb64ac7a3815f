/*
 * request.h
 *		One HTTP request, and the checked values that can be read from it.
 *
 * A function that returns false has put the problem in request->answer.
 */
#ifndef LOCKFENCE_SERVE_REQUEST_H
#define LOCKFENCE_SERVE_REQUEST_H

#include "cli/common/clock.h"
#include "cli/serve/head.h"
#include "cli/serve/secret_files.h"

#define REQUEST_MAX_BODY_BYTES 16384
#define REQUEST_MAX_DETAIL_BYTES 16384 /* The extension keeps the start of it. */

/* The extension's limits, checked here too so that a refusal can name the field. */
#define REQUEST_MAX_NAME_BYTES 512
#define REQUEST_MAX_HOLDER_BYTES 256
#define REQUEST_MAX_KEY_BYTES 128
#define REQUEST_MAX_RUN_BYTES 128
#define REQUEST_MAX_HOLDERS 10000
#define REQUEST_MIN_LEASE 10
#define REQUEST_MAX_GRACE 3600000

typedef struct Request
{
	struct MHD_Connection *connection;
	Millis arrival;
	Head head;
	Role role;
	const struct Route *route;
	char name[REQUEST_MAX_NAME_BYTES + 1];
	json_t *fields;		/* the parsed body */
	const char *holder; /* NULL until read */
	int64_t token;		/* the one presented or granted; 0 until there is one */
	Answer answer;
	size_t body_bytes;
	char body[REQUEST_MAX_BODY_BYTES];
} Request;

extern int request_socket(const Request *request);

extern bool request_decode_name(Request *request, const char *encoded);

/* The query may hold each parameter of the NULL-terminated list once. No list allows none. */
extern bool request_check_query(Request *request, const char *const *known);
extern bool request_query_token(Request *request);

/* Leaves "run", which has room for REQUEST_MAX_RUN_BYTES, alone if the parameter is missing. */
extern bool request_query_run(Request *request, const char *parameter, char *run);

/* "detail" has room for REQUEST_MAX_DETAIL_BYTES. A missing parameter makes it empty. */
extern bool request_query_detail(Request *request, char *detail);

/* Leaves *key alone if there is no such header. */
extern bool request_idempotency_key(Request *request, const char **key);

/* Parses the body, which may have only the fields in the NULL-terminated list. */
extern bool request_parse_body(Request *request, const char *const *known);
extern bool request_holder(Request *request);
extern bool request_token(Request *request);

/* These leave their last argument alone if the field is missing or null. */
extern bool request_text(Request *request, const char *field, size_t max_bytes, const char **text);
extern bool request_duration(Request *request, const char *field, Millis min, Millis max,
							 Millis *duration);
extern bool request_count(Request *request, const char *field, int64_t max, int64_t *count);
extern bool request_boolean(Request *request, const char *field, bool *value);

#endif
