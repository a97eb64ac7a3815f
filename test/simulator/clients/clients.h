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

#define MAX_REQUESTS 4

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
	ACTION_ENQUEUE,
	ACTION_CALL_AGAIN,
	ACTION_WITHDRAW,
	ACTION_FINISH,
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
	VERB_PING,
	VERB_WITHDRAW,
	VERB_COMPLETE,
	VERB_FINISH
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
	ANSWER_WAITING,
	ANSWER_REFUSED,
	ANSWER_FAILED
} Answer;

/* The calls that share a holder, which is "a" and the number, and a request_id if they have one. */
typedef struct Attempt
{
	int number;
	bool has_id;
	bool is_enqueued;
	bool is_varied; /* its calls differ in their names, or in how many of them they want */
	const struct SqlCall *draft;
	struct SqlCall *first_call; /* of its acquires */
	struct SqlCall *latest_call;
	struct SqlCall *latest_withdrawal;
	TimestampTz last_granted_at;
} Attempt;

/* A call of enqueue or withdraw. Each of its requests counts as a SqlCall of its own. */
typedef struct Visit
{
	int64 wait;
	int names;
	bool is_split; /* it has too many names to be posted at once */
	struct SqlCall *first;
} Visit;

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
	bool is_failure; /* a release by fail, whose delay is min_hold */
	Attempt *attempt;

	/* What is answered. */
	Answer answer;
	int64 returned;
	bool succeeded[MAX_NAMES];

	/* Only a request of a visit has these. */
	const Visit *visit;
	struct SqlCall *next_request;
	bool is_last_try; /* "queue": false */
	int reported_place;
	double retry_in;
	int sqlstate;

	/* What the checks note. */
	struct Session *session;
	struct SqlCall *previous;
	struct SqlCall *previous_of_attempt;
	TimestampTz began_at;
	TimestampTz ended_at;
	TimestampTz posted_by;	  /* when it first slept, or NEVER */
	int long_batches_before;  /* that time */
	TimestampTz waited_until; /* when it last woke, before it gave up */
	TimestampTz place;		  /* it is ahead of the attempts that began after this */
	bool is_asleep;			  /* it waits for its answer, and has not given up */
	bool is_deferred;		  /* it is a release in a transaction that has work */
	bool is_untied;			  /* it has shared its place with a call of another session */
	bool follows_own_release; /* in the same transaction */
} SqlCall;

typedef struct Session
{
	int id;
	TimestampTz began_at;
	TimestampTz ended_at; /* 0 until then */
	bool is_exiting;
	SqlCall *call;		   /* in progress, or the first request of a visit, or NULL */
	SqlCall *latest_grant; /* the latest acquire that gave it a token */
	const Visit *latest_enqueue;

	/* Its transaction. */
	bool has_work;
	struct Entry *guarded;
	TimestampTz commit_began_at; /* or 0 */
	List *releases;				 /* the entries whose release it has deferred */
} Session;

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_request(call, first)                                                               \
	for (SqlCall *call = (first); (call) != NULL; (call) = (call)->next_request)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool
is_enqueue(const SqlCall *call)
{
	return call->verb == VERB_ACQUIRE && call->visit != NULL;
}

/* Two holders share each id. */
static inline int
id_of(const Attempt *attempt)
{
	return attempt->number / 2;
}

extern int calls_made;

/* The run's first process sleeps on this. */
extern char sessions_changed;

extern void start_client(void);
extern void stop_clients(void);

/* A session that audits once, and ends. */
extern void start_auditor(void);

extern Session *session_with_id(int64 id);
extern void session_ends(Session *session);

/* Makes the call, or the visit of which it is the first request. */
extern void make(SqlCall *call);

/* attempts.c */
extern Attempt *attempt_of(const char *holder);
extern const Attempt *recent_attempt(void); /* one that has an id, or NULL */
extern int padding_name(const SqlCall *call, int position);
extern SqlCall *new_call(Verb verb);
extern SqlCall *new_acquire(Form form);
extern SqlCall *new_retry(const Attempt *attempt);
extern SqlCall *copy_of(const SqlCall *original);
extern int64 draw_ttl(void);
extern void draw_names(SqlCall *call);
extern void draw_wait(SqlCall *call);

/* visits.c */
extern void enqueue_requests(void);
extern void call_again(void);
extern void withdraw_requests(void);

/* sql.c. These raise the errors of the product's functions. */
extern char *spell(char *buffer, char letter, int number);
extern const char *lock_name(int name);
extern Answer sql_call(SqlCall *call);
extern void sql_visit(const Visit *visit); /* fills in the answer of each request */
extern const char *describe_call(const SqlCall *call);

#endif
