/*
 * clients.h
 *		The sessions of a run, and the calls that they make.
 */
#ifndef SIMULATOR_CLIENTS_H
#define SIMULATOR_CLIENTS_H

#include "nodes/pg_list.h"

#include "test/simulator/world/scheduler.h"

#define MAX_CLIENTS 8

/* Clients compete for the first few names. The others only make a set large. */
#define BUSY_NAMES 3
#define MAX_NAMES 110

/* An acquire with padding also wants this lock, and so can only wait. */
#define NAME_HELD_FOR_GOOD MAX_NAMES

#define NO_LIMIT (-1)
#define NO_RUN (-1)

typedef enum Action
{
	ACTION_ACQUIRE,
	ACTION_RETRY,
	ACTION_RENEW,
	ACTION_RELEASE,
	ACTION_FORCE,
	ACTION_IS_HELD,
	ACTION_WATCH,
	ACTION_ADVANCE,
	ACTION_WORK,
	ACTION_BULK,
	ACTION_LARGE,
	ACTION_DISCONNECT,
	ACTION_AUDIT,
	ACTION_COUNT
} Action;

typedef enum Verb
{
	VERB_ACQUIRE,
	VERB_RENEW,
	VERB_RELEASE,
	VERB_FORCE,
	VERB_IS_HELD,
	VERB_WATCH,
	VERB_ADVANCE,
	VERB_PING
} Verb;

typedef enum Form
{
	FORM_ONE,
	FORM_ALL,
	FORM_ANY,
	FORM_SHARED,
	FORM_ONCE,
	FORM_COUNT
} Form;

typedef enum Answer
{
	ANSWER_PENDING,
	ANSWER_YES,
	ANSWER_NO,
	ANSWER_DONE,
	ANSWER_FAILED
} Answer;

/* The calls that share a holder, which is "a" and the number, and a request_id if they have one. */
typedef struct Attempt
{
	int number;
	bool has_id;
	struct SqlCall *first_call;
	struct SqlCall *latest_call;
	TimestampTz last_granted_at;
} Attempt;

typedef struct SqlCall
{
	/* What is asked. */
	Verb verb;
	Form form;
	int count;
	uint8 names[MAX_NAMES];
	int padding; /* further names, which nobody ever holds */
	int64 token; /* or 0 for NULL */
	int64 ttl;	 /* or 0 for NULL */
	int64 wait;
	int64 grace;
	int64 min_hold;
	int limit; /* max_holders, or the count of acquire_any */
	int run;
	bool ephemeral;
	bool durable;
	Attempt *attempt;

	/* What is answered. */
	Answer answer;
	int64 returned;
	bool succeeded[MAX_NAMES];

	/* What the checks note. */
	struct Session *session;
	struct SqlCall *previous;
	struct SqlCall *previous_of_attempt;
	TimestampTz began_at;
	TimestampTz ended_at;
	TimestampTz posted_by;	  /* when it first slept, or NEVER */
	int long_batches_before;  /* that time */
	TimestampTz place;		  /* it is ahead of the attempts that began after this */
	bool is_asleep;			  /* it waits for its answer, and has not given up */
	bool is_deferred;		  /* it is a release in a transaction that has work */
	bool is_untied;			  /* it has shared its place with a call of another session */
	bool has_rival;			  /* another acquire of one of its names has overlapped it */
	bool follows_own_release; /* in the same transaction */
} SqlCall;

typedef struct Session
{
	int id;
	TimestampTz began_at;
	TimestampTz ended_at; /* 0 until then */
	bool is_exiting;
	SqlCall *call;		   /* in progress, or NULL */
	SqlCall *latest_grant; /* the latest acquire that gave it a token */

	/* Its transaction. */
	bool has_work;
	struct Entry *guarded;
	TimestampTz commit_began_at; /* or 0 */
	List *releases;				 /* the entries whose release it has deferred */
} Session;

extern int calls_made;

/* The run's first process sleeps on this. */
extern char sessions_changed;

extern void start_client(void);
extern void stop_clients(void);

/* A session that audits once, and ends. */
extern void start_auditor(void);

extern Session *session_with_id(int64 id);
extern Attempt *attempt_of(const char *holder);
extern void session_ends(Session *session);

/* sql.c. These raise the errors of the product's functions. */
extern const char *lock_name(int name);
extern Answer sql_call(SqlCall *call);
extern void sql_complete(int name, int run, int64 token);
extern const char *describe_call(const SqlCall *call);

#endif
