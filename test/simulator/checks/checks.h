/*
 * checks.h
 *		What the checks are told, and what they know of each grant.
 *
 * They see the calls from outside, and the commits. They read no shared memory.
 */
#ifndef SIMULATOR_CHECKS_H
#define SIMULATOR_CHECKS_H

#include "test/simulator/clients/clients.h"
#include "test/simulator/world/database.h"

/* The manual draws its line at a second. Between these two, the keeper may judge either way. */
#define CLEARLY_AN_OUTAGE MILLISECONDS(1500)
#define CLEARLY_NO_OUTAGE MILLISECONDS(400)

/* What the manual promises of enqueue and withdraw. */
#define PLACE_LIFE SECONDS(10)
#define REFUSAL_LIFE SECONDS(30)
#define LONGEST_SLEEP SECONDS(5)
#define WITHDRAWN_LATELY ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE

/* One of the ends that a lease has had. */
typedef struct Term
{
	TimestampTz expires_at;
	XLogRecPtr position;
	bool is_unclaimed;
	const struct Term *earlier;
} Term;

/* What the WAL says of a grant. It is all zero if a crash has lost the grant. */
typedef struct Stored
{
	const WalRecord *made;
	const WalRecord *noted; /* the first that says that complete was called, or NULL */
	const WalRecord *ended; /* NULL while it is live */
	const Lease *lease;		/* as it was when last live */
	const Term *terms;
	XLogRecPtr counter_rose; /* its last rise before the grant */
	Ending ending;
	bool lacks_history;		  /* so its ending has no reason */
	TimestampTz blocks_until; /* after this it is in nobody's way, even with grace or a min_hold */
	TimestampTz unclaimed_until; /* NEVER while it is, and 0 if it never was */
	bool is_superseded;			 /* a grant has been made that could not have lived beside it */
} Stored;

/* A grant of one lock. */
typedef struct Entry
{
	int name;
	int64 token;
	bool is_shared;
	Attempt *attempt;
	struct Entry *older; /* of the same lock */
	Stored stored;

	/* What clients have asked and been told. */
	bool is_reported;
	TimestampTz reported_at; /* for the first time */
	TimestampTz promised_until;
	bool may_be_released;
	bool complete_has_returned;
	const Session *released_by; /* whose transaction has ended with a release of it pending */
	TimestampTz released_at;
} Entry;

extern Entry *newest_entry[MAX_NAMES];
extern SqlCall *latest_call;

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare their arguments */
#define foreach_entry(entry, lock)                                                                 \
	for (Entry *entry = newest_entry[lock]; (entry) != NULL; (entry) = (entry)->older)
#define foreach_sql_call(call)                                                                     \
	for (SqlCall *call = latest_call; (call) != NULL; (call) = (call)->previous)
#define foreach_try(call, attempt)                                                                 \
	for (SqlCall *call = (attempt)->latest_call; (call) != NULL;                                   \
		 (call) = (call)->previous_of_attempt)
#define foreach_withdrawal(call, attempt)                                                          \
	for (SqlCall *call = (attempt)->latest_withdrawal; (call) != NULL;                             \
		 (call) = (call)->previous_of_attempt)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool
is_live(const Entry *entry)
{
	return entry->stored.made != NULL && entry->stored.ended == NULL;
}

static inline int
run_of(const Entry *entry)
{
	return entry->attempt->first_call->run;
}

static inline bool
call_names(const SqlCall *call, int name)
{
	for (int i = 0; i < call->count; i++)
	{
		if (call->names[i] == name)
			return true;
	}
	return false;
}

static inline int
names_in_common(const SqlCall *a, const SqlCall *b)
{
	int count = 0;

	for (int i = 0; i < a->count; i++)
		count += call_names(b, a->names[i]);
	return count;
}

/* A blocking call goes without its id if it would repeat a grant that its transaction has released.
 */
static inline bool
may_lose_id(const SqlCall *call)
{
	return call->follows_own_release && call->visit == NULL;
}

/* A request is a holder, an id and a set of names. Only in visits is its padding always the same.
 */
static inline bool
is_same_request(const SqlCall *a, const SqlCall *b)
{
	return a->attempt == b->attempt && a->count == b->count &&
		   (a->padding == 0 ? b->padding == 0 : a->visit != NULL && b->visit != NULL) &&
		   names_in_common(a, b) == a->count;
}

/* They also want as many of those names, and so share a place. */
static inline bool
is_same_wish(const SqlCall *a, const SqlCall *b)
{
	return is_same_request(a, b) && (a->form == FORM_ANY) == (b->form == FORM_ANY) &&
		   (a->form != FORM_ANY || a->limit == b->limit);
}

/* Its success would say that its token is live, which makes the grant stand. */
static inline bool
may_report_token(const SqlCall *call)
{
	return call->verb == VERB_RENEW || call->verb == VERB_IS_HELD || call->verb == VERB_COMPLETE ||
		   call->verb == VERB_FINISH;
}

static inline bool
was_returned_by(const Entry *entry, const SqlCall *call)
{
	const uint8 *name = memchr(call->names, entry->name, call->count);

	return call->returned == entry->token && name != NULL && call->succeeded[name - call->names];
}

/* ledger.c */
extern Entry *find_entry(int name, int64 token);
extern const char *describe_entry(const Entry *entry);
extern void ledger_note_commit(const WalRecord *record, bool is_replay);
extern void ledger_check_table(const WalRecord *record);
extern void ledger_forget_table(void);
extern void ledger_excuse_losses(void);
extern void note_token_returned(int64 token);

/* endings.c. Call it when a grant ends, and when a client is told more of one that has. */
extern void check_ending(const Entry *entry);

/* answers.c */
extern void statement_begins(SqlCall *first);
extern void statement_ends(SqlCall *first);
extern void statement_fails(Session *session);
extern Entry *note_report(const SqlCall *call, int name, int64 token);
extern bool is_turned_away(const SqlCall *call);
extern bool may_be_of_other_request(const SqlCall *call, const Entry *entry);
extern void check_end_reported(const SqlCall *call, const Entry *entry);
extern void transaction_ends(Session *session, bool is_commit);
extern void transaction_has_ended(Session *session);

/* queues.c */
extern void call_sleeps(SqlCall *call, bool is_waiting);
extern void call_wakes(SqlCall *call);
extern void inherit_place(SqlCall *call);
extern void note_places(const SqlCall *answered);
extern bool had_other_grant(const SqlCall *call);
extern void check_turn(const SqlCall *call);
extern void check_refusal(const SqlCall *call);

/* places.c */
extern TimestampTz latest_end_of_place(const SqlCall *call);
extern bool place_stands(const SqlCall *call, TimestampTz at);
extern bool may_lack_room(const SqlCall *call);
extern bool is_run_done(const SqlCall *call);
extern void check_waiting(const SqlCall *call);
extern void check_grant_has_place(const Entry *entry);
extern void check_no_place_is_passed(const Entry *entry);
extern void check_claim_has_call(const Entry *entry);
extern void check_lapse(const Entry *entry, TimestampTz expires_at);
extern bool is_named_since(const Entry *entry, TimestampTz since);
extern void check_place_is_not_cut_short(const Entry *entry);

/* withdrawals.c */
extern void check_withdrawal(const SqlCall *call);
extern void check_late_call(const SqlCall *call);
extern bool may_be_withdrawn(const SqlCall *call, TimestampTz by);
extern bool is_withdrawn_by(const SqlCall *call, const SqlCall *withdrawal);

/* runs.c */
extern void check_complete(const SqlCall *call);
extern void check_finish(const SqlCall *call);
extern void check_record(const Change *change);
extern void check_attempt_count(const Entry *entry);
extern void check_attempt(const Change *change, const WalRecord *record);

/* sleepers.c */
extern void check_sleep(const Visit *visit);

/* audit.c. The keeper has dealt with all that happened before that time. */
extern void audit(TimestampTz settled_at);
extern bool may_be_held_up(TimestampTz since);
extern bool was_released_by(const Entry *entry, const Session *session);
extern TimestampTz guarded_commit_ended_at;

/* bystanders.c. An error in the history is about no name, and one in reading about any. */
#define NO_NAME (-1)
#define ANY_NAME (-2)

extern int long_batches;
extern TimestampTz batch_began_at;

extern void note_call_size(const SqlCall *call);
extern void batch_begins(void);
extern void batch_touches_row(void);
extern void batch_has_committed(void);
extern void check_renewal_was_prompt(const SqlCall *call, XLogRecPtr renewed);
extern void note_table_error(int code, int name);
extern bool has_had_error(int name, TimestampTz since);
extern void check_error_is_own(const SqlCall *call, int code);

/* troubles.c */
typedef enum Trouble
{
	TROUBLE_OTHER,	/* it may hold calls up */
	TROUBLE_OUTAGE, /* no call can be confirmed */
	TROUBLE_ERROR,	/* the keeper may take it for an outage, however short */
	TROUBLE_RESTART
} Trouble;

extern void note_trouble(Trouble trouble, TimestampTz began, TimestampTz ended);
extern void note_stall(int64 duration);
extern void note_keeper_absent(void);
extern void note_keeper_present(void);
extern bool was_keeper_absent_since(TimestampTz since);
extern int64 longest_trouble(TimestampTz from, TimestampTz to);
extern int64 leeway(TimestampTz from, TimestampTz to);
extern int64 leeway_for_places(TimestampTz from, TimestampTz to);
extern void check_failure_has_cause(const SqlCall *call, const char *message);
extern void check_grace(void);

#endif
