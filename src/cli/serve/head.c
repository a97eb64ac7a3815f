/*
 * head.c
 *		The request line and the headers, read as RFC 9112 says.
 *
 * libmicrohttpd splits a request into its parts and checks little else. What
 * a proxy in front could read in another way than we do is refused.
 */
#include "cli/serve/head.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/text.h"
#include "cli/serve/listener.h"

#define BLANKS " \t"
#define NAME_CHARACTERS                                                                            \
	"!#$%&'*+-.^_`|~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* Before this version, libmicrohttpd joins a folded line to the header's name. */
#define MHD_UNFOLDS_SINCE 0x00097800

static const struct
{
	const char *name;
	bool must_agree; /* if repeated; otherwise the first counts */
} known_headers[HEADER_COUNT] = {
	[HEADER_AUTHORIZATION] = {"Authorization", true},
	[HEADER_CONTENT_LENGTH] = {"Content-Length", true},
	[HEADER_CONTENT_TYPE] = {"Content-Type", false},
	[HEADER_EXPECT] = {"Expect", false},
	[HEADER_HOST] = {"Host", true},
	[HEADER_IDEMPOTENCY_KEY] = {"Idempotency-Key", true},
	[HEADER_ORIGIN] = {"Origin", false},
	[HEADER_TRANSFER_ENCODING] = {"Transfer-Encoding", true},
};

typedef struct HeaderReader
{
	Head *head;
	Answer *answer;
} HeaderReader;

static bool
store_header(Head *head, Header header, const char *value, Answer *answer)
{
	char *trimmed = text_trimmed(value, BLANKS);
	bool same;

	if (head->headers[header] == NULL)
	{
		head->headers[header] = trimmed;
		return true;
	}
	same = strcmp(head->headers[header], trimmed) == 0;
	free(trimmed);
	if (!known_headers[header].must_agree ||
		(same && header != HEADER_HOST && header != HEADER_TRANSFER_ENCODING))
		return true;
	return answer_problem(answer, PROBLEM_BAD_REQUEST, "the %s header is given twice",
						  known_headers[header].name);
}

/* The joined name is a copy, which lies behind the bytes that were received. */
static bool
was_folded(const char *name, const char *value)
{
	return MHD_VERSION < MHD_UNFOLDS_SINCE && (uintptr_t) name > (uintptr_t) value;
}

static bool
read_header(Head *head, const char *name, const char *value, Answer *answer)
{
	if (was_folded(name, value))
		return answer_problem(answer, PROBLEM_BAD_REQUEST, "a header must be on one line");
	if (name[0] == '\0' || name[strspn(name, NAME_CHARACTERS)] != '\0')
		return answer_problem(answer, PROBLEM_BAD_REQUEST,
							  "a header's name has a blank or another character that it may not");
	if (strchr(value, '\r') != NULL)
		return answer_problem(answer, PROBLEM_BAD_REQUEST, "a header has a carriage return in it");
	for (Header header = 0; header < HEADER_COUNT; header++)
	{
		if (strcasecmp(name, known_headers[header].name) == 0)
			return store_header(head, header, value, answer);
	}
	return true;
}

static enum MHD_Result
on_header(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
	const HeaderReader *reader = context;

	(void) kind;
	return read_header(reader->head, name, value, reader->answer) ? MHD_YES : MHD_NO;
}

/* Goes by the value that libmicrohttpd goes by, which is not trimmed. */
static bool
check_framing(const Head *head, struct MHD_Connection *connection, bool http_1_0, Answer *answer)
{
	const char *coding =
		MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_TRANSFER_ENCODING);

	if (coding == NULL)
		return true;
	if (http_1_0 || head->headers[HEADER_CONTENT_LENGTH] != NULL)
		return answer_problem(answer, PROBLEM_BAD_REQUEST,
							  "Transfer-Encoding needs HTTP/1.1, and no Content-Length");
	return strcasecmp(coding, "chunked") == 0 ||
		   answer_problem(answer, PROBLEM_BAD_REQUEST,
						  "Transfer-Encoding must be \"chunked\", with nothing after it");
}

static bool
check_host(const char *host, bool http_1_0, Answer *answer)
{
	if (host == NULL)
		return http_1_0 ||
			   answer_problem(answer, PROBLEM_BAD_REQUEST, "HTTP/1.1 needs a Host header");
	return host[0] == '\0' || host_is_valid(host) ||
		   answer_problem(answer, PROBLEM_BAD_REQUEST, "the Host header must be HOST or HOST:PORT");
}

/* Moves *target on to its path. Returns its host and port for the caller to free, or NULL. */
static char *
take_authority(const char **target)
{
	const char *start;

	if (strncasecmp(*target, "http://", 7) != 0 && strncasecmp(*target, "https://", 8) != 0)
		return NULL;
	start = strchr(*target, '/') + 2;
	*target = start + strcspn(start, "/");
	return allocated(strndup(start, (size_t) (*target - start)));
}

static bool
read_target(Head *head, const char *target, Answer *answer)
{
	char *authority = take_authority(&target);

	if (authority != NULL)
	{
		free(head->headers[HEADER_HOST]);
		head->headers[HEADER_HOST] = authority;
		if (!host_is_valid(authority))
			return answer_problem(answer, PROBLEM_BAD_REQUEST,
								  "the target's URL must have HOST or HOST:PORT, and no user");
		if (target[0] == '\0')
			target = "/";
	}
	if (target[0] != '/' && strcmp(target, "*") != 0)
		return answer_problem(answer, PROBLEM_BAD_REQUEST,
							  "the target must be a path, or an http or https URL");
	if (strpbrk(target, BLANKS "\v\f\r") != NULL)
		return answer_problem(answer, PROBLEM_BAD_REQUEST,
							  "the target has a blank in it; write a space as %%20");
	head->path = allocated(strdup(target));
	return true;
}

bool
head_read(Head *head, struct MHD_Connection *connection, const char *method, const char *target,
		  const char *version, Answer *answer)
{
	HeaderReader reader = {head, answer};
	bool http_1_0 = strcmp(version, MHD_HTTP_VERSION_1_0) == 0;

	head->method = allocated(strdup(method));
	MHD_get_connection_values(connection, MHD_HEADER_KIND, on_header, &reader);
	head->body_end_unknown =
		answer->status != 0 || !check_framing(head, connection, http_1_0, answer);
	return !head->body_end_unknown && check_host(head->headers[HEADER_HOST], http_1_0, answer) &&
		   read_target(head, target, answer);
}

void
head_free(Head *head)
{
	free(head->method);
	free(head->path);
	for (Header header = 0; header < HEADER_COUNT; header++)
		free(head->headers[header]);
}
