/*
 * acquisition.h
 *		What a POST asks for, and the SQL that asks the database for it.
 */
#ifndef LOCKFENCE_SERVE_ACQUISITION_H
#define LOCKFENCE_SERVE_ACQUISITION_H

#include "cli/common/duration.h"
#include "cli/serve/call.h"
#include "cli/serve/request.h"

/* The SQL for one kind of lock. It returns a token or NULL and, for a run, whether it is done. */
typedef struct Mode
{
	const char *try_sql;
	const char *wait_sql;
	const char *earlier_grant_sql; /* tries only if the holder has a grant */
	const char *rights_sql; /* fails as try_sql would for want of a right, and tries nothing */
} Mode;

typedef struct Acquisition
{
	Request *request;
	const Mode *mode;
	Statement statement; /* all but its text */
	const char *request_id;
	Millis ttl;
	Millis wait;
	Millis arrival;
	DbError error;

	/* What the statement points to. */
	RandomId random_id;
	DurationText ttl_text;
	Digits grace_text;
	Digits max_holders_text;
} Acquisition;

/* Fills in *wanted, which must not be moved. Returns false with the problem in request->answer. */
extern bool acquisition_read(Acquisition *wanted, Request *request);

/* Run it with call_send(): it sets the caller's role and grace itself. */
extern Statement acquisition_wait_statement(const Acquisition *wanted, const char *wait);

#endif
