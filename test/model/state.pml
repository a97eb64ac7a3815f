/* What there is: the database, its standby, the server's shared memory, and the clients. */

#define SESSIONS (CLIENTS + TWINS)
#define CLIENT_OF(session) ((session) % CLIENTS)
#define TWIN_OF(session) ((session) < TWINS -> (session) + CLIENTS : CLIENT_OF(session))

#define BIT(n) (1 << (n))
#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#define EACH(slot, count) for (slot : 0 .. (count) - 1)

/* Constants, and scratch space that no step leaves anything in. */
hidden byte wants[3] = { WANTS };
hidden byte limit[3] = { LIMITS };
hidden byte call_budget[3] = { CALLS };
hidden byte commit_budget[3] = { COMMITS };
hidden byte c, n, s, other, queue, slot;

#define WANTS_NAME(client, name) (wants[client] & BIT(name))

byte now;

/* A client keeps to one request_id, so it has at most one row for each name. */
#define ROW(client, name) row[(client) * NAMES + (name)]
#define ENDED 0

typedef Row {
	byte token;
	byte end				/* as the last grant or renewal set it, or ENDED once that is on record */
}

typedef Database {
	Row row[CLIENTS * NAMES];
	byte counter;
	byte origin;		/* the timeline on which the counter was last used */
	bool run_complete;
	byte work_done;
	byte ousted[CLIENTS]	/* for the properties: see note_ousted */
}

Database primary;		/* what is committed and flushed */
Database standby;		/* what the quorum has */
Database draft;			/* the keeper's open transaction */
Database backup;		/* a standby that lags */
byte timeline;

/* The latest outage, as the keeper sees it.  Grace is worked out from that, and never stored. */
#define NEVER 255

byte outage_began = NEVER;
byte outage_ended;

#define LASTS_BEYOND(renewed_end, time) \
	(renewed_end > time || \
	 (renewed_end > outage_began && renewed_end + GRACE > time && outage_ended + TTL > time))

#define IS_LIVE(db, client, name) LASTS_BEYOND(db.ROW(client, name).end, now)
#define IS_GRANT(db, client, name, claimed) \
	(IS_LIVE(db, client, name) && db.ROW(client, name).token == (claimed))

/* A set's rows change together here, so one of them speaks for all. */
#if NAMES == 1
#define FIRST_NAME(client) 0
#else
#define FIRST_NAME(client) (WANTS_NAME(client, 0) -> 0 : (WANTS_NAME(client, 1) -> 1 : 2))
#endif
#define GRANT_OF(db, client) db.ROW(client, FIRST_NAME(client))
#define HOLDS(db, client) IS_LIVE(db, client, FIRST_NAME(client))

inline copy_locks(to, from)
{
	EACH(slot, CLIENTS * NAMES) {
		to.row[slot].token = from.row[slot].token;
		to.row[slot].end = from.row[slot].end
	}
	EACH(slot, CLIENTS) {
		to.ousted[slot] = from.ousted[slot]
	}
	to.counter = from.counter;
	to.origin = from.origin
}

inline copy_database(to, from)
{
	copy_locks(to, from);
	to.run_complete = from.run_complete;
	to.work_done = from.work_done
}

hidden Database empty_database;

mtype:Stage = { POSTED, OPEN, DECIDED, ANSWERED };
mtype:Operation = { ACQUIRE, RENEW, RELEASE, WATCH, UNDO };
mtype:Outcome = { YES, NO, DONE, FAILED };

/* The mailbox keeps the order of arrival as a lock's queue does. */
#define ARRIVALS NAMES

/* A session's call.  All of it is 0 while there is none. */
typedef Call {
	mtype:Stage stage;
	mtype:Operation operation;
	byte token;				/* asked about, or granted */
	bool given_up;

	byte queues;			/* those it stands in, as bits */
	byte ahead[NAMES + 1];	/* in each, the sessions before it, as bits */

	mtype:Outcome outcome;
	byte end;
	bool withdrawable;		/* it made the grant, and nobody has been told of the token */
	bool unconfirmed;		/* the standby lacks a commit that the reply rests on */

	byte floor				/* for the properties: a new token must exceed this */
}

Call call[SESSIONS];

#define STANDS_IN(session, which) (call[session].queues & BIT(which))

mtype:Phase = { STARTING, IDLE, DECIDING, COMMITTING, PUBLISHING };

mtype:Phase keeper = STARTING;
bool commits_unconfirmed;	/* as far as this keeper knows */
bool batch_changed;
byte batch_pending;			/* sessions that it has yet to look at, as bits */
byte batch_decided;
bool snapshot_run_complete;

/* The guard registry, for the first lock. */
byte guard_token[CLIENTS];
bool guard_committing[CLIENTS];
byte tombstone[CLIENTS];	/* a token whose end is in the open batch */

/* What a client knows. */
typedef Client {
	byte calls;
	byte commits;
	byte token;
	byte counts_on;			/* the end of the lease that it was promised */
	byte grace_until;		/* the same, with what the true outages have added */
	bool released;
	byte told_ended			/* a token that it was told is no longer live */
}

Client client[CLIENTS];
