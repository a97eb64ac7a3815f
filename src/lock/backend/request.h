/*
 * request.h
 *		Turns the arguments of a SQL function into a request.
 */
#ifndef LOCKFENCE_REQUEST_H
#define LOCKFENCE_REQUEST_H

#include "fmgr.h"

#include "lock/ipc/mailbox.h"

typedef struct RequestItem
{
	const char *name;
	int64 token; /* that the caller has given */
	bool succeeded;
	bool newly_listed; /* as ephemeral, for this request */
} RequestItem;

/* An error that has yet to be raised, or that goes into a row. Its last two parts may be NULL. */
typedef struct Problem
{
	int sqlstate; /* 0 for none */
	const char *message;
	const char *detail;
	const char *hint;
} Problem;

/* What a SQL function asks and what it has heard, in the backend's own memory. */
typedef struct Request
{
	Mailbox *mailbox;
	Arguments arguments;
	int count;
	RequestItem *items;
	const char *detail; /* that fail was given, or NULL */
	Problem problem;	/* with its arguments, so that it is not sent */
	Reply reply;
	char keeper_error[KEEPER_ERROR_SIZE];
	bool untied;	  /* as in its call */
	bool is_unserved; /* it has failed together with the rest of its visit */
	Confirmation confirmation;
} Request;

/* This is not 0, and no other session's, on this server or another. */
extern int64 session_id(void);

/* Starts a request of the present role and session, with no item. */
extern void request_begin(Request *request, Operation operation);

/* The first argument is a lock's name, and with the second form, the next is its token. */
extern void request_read_name(Request *request, FunctionCallInfo fcinfo);
extern void request_read_name_and_token(Request *request, FunctionCallInfo fcinfo);

/* The first three are a name, a run and a token. */
extern void request_read_run_and_token(Request *request, FunctionCallInfo fcinfo);

/* These take arrays of names and tokens. Repeats are left out, and there may be no item at all. */
extern void request_read_names(Request *request, FunctionCallInfo fcinfo);
extern void request_read_names_and_tokens(Request *request, FunctionCallInfo fcinfo);

extern void request_drop_repeats(Request *request);

#endif
