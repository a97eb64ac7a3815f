/*
 * request.h
 *		One HTTP request, and the checked values that can be read from it.
 *
 * A function that returns false has put the problem in request->answer.
 */
#ifndef LOCKFENCE_SERVE_REQUEST_H
#define LOCKFENCE_SERVE_REQUEST_H

#include "cli/common/clock.h"
#include "cli/serve/answer.h"

#define REQUEST_MAX_BODY_BYTES 16384

/* The extension's limits, checked here too so that a refusal can name the field. */
#define REQUEST_MAX_NAME_BYTES 512
#define REQUEST_MAX_HOLDER_BYTES 256
#define REQUEST_MAX_KEY_BYTES 128
#define REQUEST_MIN_LEASE_SECONDS 0.01

typedef struct Request
{
	struct MHD_Connection *connection;
	const struct Route *route;
	char name[REQUEST_MAX_NAME_BYTES * 3 + 1]; /* room for the encoded form */
	json_t *fields;							   /* the parsed body */
	Answer answer;
	size_t body_bytes;
	char body[REQUEST_MAX_BODY_BYTES];
} Request;

extern const char *request_header(const Request *request, const char *name);
extern int request_socket(const Request *request);

extern bool request_decode_name(Request *request, const char *encoded);

/* The query may hold the parameter "known" once, and nothing else. NULL allows none. */
extern bool request_check_query(Request *request, const char *known);
extern bool request_query_token(Request *request, int64_t *token);

/* Leaves *key alone if there is no such header. */
extern bool request_idempotency_key(Request *request, const char **key);

/* Parses the body, which may have only the fields in the NULL-terminated list. */
extern bool request_parse_body(Request *request, const char *const *known);
extern bool request_holder(Request *request, const char **holder);
extern bool request_token(Request *request, int64_t *token);

/* Leaves *ms alone if the field is missing or null. */
extern bool request_duration(Request *request, const char *field, double min_seconds, Millis *ms);

#endif
