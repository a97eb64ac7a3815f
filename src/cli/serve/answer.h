/*
 * answer.h
 *		What a request is told: a result, or an RFC 9457 problem.
 */
#ifndef LOCKFENCE_SERVE_ANSWER_H
#define LOCKFENCE_SERVE_ANSWER_H

#include <jansson.h>
#include <microhttpd.h>

#include "cli/common/system.h"

typedef enum Problem
{
	PROBLEM_BAD_REQUEST,
	PROBLEM_UNAUTHORIZED,
	PROBLEM_FORBIDDEN,
	PROBLEM_NOT_FOUND,
	PROBLEM_LOCK_FREE,
	PROBLEM_METHOD_NOT_ALLOWED,
	PROBLEM_LOCK_HELD,
	PROBLEM_LOCK_LOST,
	PROBLEM_RUN_COMPLETE,
	PROBLEM_RUN_ROLLED_BACK,
	PROBLEM_TOO_LARGE,
	PROBLEM_NOT_JSON,
	PROBLEM_TOO_MANY_WAITERS,
	PROBLEM_NEEDS_UPDATE,
	PROBLEM_NO_QUORUM,
	PROBLEM_NO_DATABASE,
	PROBLEM_SHUTTING_DOWN
} Problem;

typedef struct Answer
{
	unsigned int status;	  /* 0 until there is an answer */
	const char *problem_type; /* or NULL */
	const char *content_type;
	char *body;		/* malloc'd */
	char allow[64]; /* the Allow header, or empty */
} Answer;

/* These two take over the body. */
extern void answer_json(Answer *answer, unsigned int status, json_t *body);
extern void answer_text(Answer *answer, const char *content_type, char *body);

/* Returns false, so that a check can end in "return answer_problem(...)". */
extern bool answer_problem(Answer *answer, Problem problem, const char *detail, ...)
	PRINTF_LIKE(3, 4);

/* A problem with the members of a JSON object added. Takes over the object. */
extern void answer_problem_with(Answer *answer, Problem problem, json_t *members);

/* For a client that has left. */
extern void answer_discard(Answer *answer);

/* A JSON string of text from the database, which in SQL_ASCII may not be UTF-8. */
extern json_t *answer_string(const char *text);

extern enum MHD_Result answer_send(const Answer *answer, struct MHD_Connection *connection,
								   bool keep_alive);

#endif
