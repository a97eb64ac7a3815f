/*
 * head.h
 *		The request line and the headers, read as RFC 9112 says.
 */
#ifndef LOCKFENCE_SERVE_HEAD_H
#define LOCKFENCE_SERVE_HEAD_H

#include "cli/serve/answer.h"

/* The headers that matter here. */
typedef enum Header
{
	HEADER_AUTHORIZATION,
	HEADER_CONTENT_LENGTH,
	HEADER_CONTENT_TYPE,
	HEADER_EXPECT,
	HEADER_HOST,
	HEADER_IDEMPOTENCY_KEY,
	HEADER_ORIGIN,
	HEADER_TRANSFER_ENCODING,
	HEADER_COUNT
} Header;

typedef struct Head
{
	char *method;
	char *path; /* still percent-encoded, without the query; NULL if the target is bad */

	/* Without blanks around them, or NULL. An absolute target's host replaces the Host header. */
	char *headers[HEADER_COUNT];

	/* If so, nothing after the head may be read: it could pass for another request. */
	bool body_end_unknown;
} Head;

/* Fills in a zeroed head. Returns false with the problem in *answer. */
extern bool head_read(Head *head, struct MHD_Connection *connection, const char *method,
					  const char *target, const char *version, Answer *answer);
extern void head_free(Head *head);

#endif
