/* The keeper: it decides a batch, commits it, and answers once the quorum has the commit. */

#define LEAP 32

hidden byte turn, progress, grantable, live, heir, failed_token;

bool batch_changed;
bool snapshot_run_complete;

/* The calls that the batch has yet to apply. */
byte batch_pending;

#define RUN_IS_COMPLETE (WITH(fresh_snapshot) -> primary.run_complete : snapshot_run_complete)

/* What a reply waits for. */
#define NO_PROOF false
#define NEW_COMMIT true
#define EARLIER_COMMITS (commits_unconfirmed || batch_changed)

inline decide(session, result, proof)
{
	leave_queues(session);
	call[session].outcome = result;
	call[session].unconfirmed = proof;
	batch_decided = batch_decided | BIT(session)
}

inline end_grant(holder)
{
	EACH(n, NAMES) {
		draft.ROW(holder, n).end = ENDED;
		draft.ROW(holder, n).renewed_end = ENDED
	}
	batch_changed = true
}

/* Starts or renews the lease of the session's client, and says yes. */
inline report_lease(session, proof)
{
	EACH(n, NAMES) {
		if
		:: WANTS_NAME(c, n) ->
			draft.ROW(c, n).renewed_end = now + TTL;
			draft.ROW(c, n).end = MAX(draft.ROW(c, n).end, now + TTL);
			call[session].token = draft.ROW(c, n).token
		:: else
		fi
	}
	call[session].end = now + TTL;
	batch_changed = true;
	decide(session, YES, proof)
}

/* A set's rows change together here, so one of them speaks for all. */
#define FIRST_NAME(holder) (WANTS_NAME(holder, 0) -> 0 : (WANTS_NAME(holder, 1) -> 1 : 2))
#define TOKEN_OF(db, holder) db.ROW(holder, FIRST_NAME(holder)).token
#define HOLDS(db, holder) IS_LIVE(db, holder, FIRST_NAME(holder))

inline record_ends_of_leases()
{
	EACH(c, CLIENTS) {
		if
		:: draft.ROW(c, FIRST_NAME(c)).end != ENDED && !HOLDS(draft, c) && WITH(record_ends) ->
			end_grant(c)
		:: else
		fi
	}
}

#define TWIN_OF(session) ((session) < TWINS -> (session) + CLIENTS : CLIENT_OF(session))

/* A retry takes the place of the original. */
inline enqueue(session)
{
	other = TWIN_OF(session);
	turn = call[other].queues & wants[c];
	EACH(n, NAMES) {
		if
		:: turn & BIT(n) && (WITH(one_order) || n == 0) -> stand_before(session, other, n)
		:: else ->
			if
			:: WANTS_NAME(c, n) -> stand_last(session, n)
			:: else
			fi
		fi
	}
	if
	:: turn -> leave(session, ARRIVALS); stand_before(session, other, ARRIVALS)
	:: else
	fi
}

inline apply(session)
{
	c = CLIENT_OF(session);
	live = HOLDS(draft, c) && (call[session].operation == ACQUIRE || TOKEN_OF(draft, c) == call[session].token);
	if
	:: call[session].operation == UNDO ->
		if
		:: live -> end_grant(c)
		:: else
		fi;
		decide(session, FAILED, NO_PROOF)
	:: else ->
		if
		:: call[session].given_up -> decide(session, FAILED, NO_PROOF)
		:: else ->
			if
			:: call[session].operation == ACQUIRE && !live -> enqueue(session)
			:: call[session].operation == ACQUIRE && live ->
				call[session].floor = 0;
				report_lease(session, WITH(confirm_retries))
			:: call[session].operation == RENEW && live -> report_lease(session, NEW_COMMIT)
			:: call[session].operation == RELEASE && live -> end_grant(c); decide(session, YES, NEW_COMMIT)
			:: else -> decide(session, NO, EARLIER_COMMITS && WITH(confirm_denials))
			fi
		fi
	fi
}

#define IS_UNDO(session) (call[session].operation == UNDO && WITH(undos_first))

/* Undos first, then the rest in order of arrival. */
inline apply_batch()
{
	do
	:: batch_pending == 0 -> break
	:: else ->
		s = SESSIONS;
		EACH(other, SESSIONS) {
			if
			:: batch_pending & BIT(other) &&
			   (s == SESSIONS || IS_UNDO(other) ||
				(!IS_UNDO(s) && call[s].ahead[ARRIVALS] & BIT(other) && WITH(order_kept))) -> s = other
			:: else
			fi
		}
		batch_pending = batch_pending & ~BIT(s);
		apply(s)
	od
}

/* A transaction that is committing counts as a holder, even if its grant has just ended. */
#define IS_COMMITTING(holder, name) \
	((name) == 0 && guard_committing[holder] && !IS_GRANT(draft, holder, 0, guard_token[holder]) && \
	 (WITH(count_commits) || limit[holder] == 1 || limit[c] == 1))

inline judge_grantable(session)
{
	grantable = true;
	EACH(n, NAMES) {
		if
		:: WANTS_NAME(c, n) ->
			EACH(other, SESSIONS) {
				grantable = grantable &&
					(!(call[session].ahead[n] & BIT(other)) || call[other].given_up || !WITH(head_only))
			}
			count_nobody();
			EACH(other, CLIENTS) {
				count_if(IS_LIVE(draft, other, n), other);
				count_if(IS_COMMITTING(other, n), other)
			}
			least_limit = (WITH(smallest_limit) -> least_limit : CLIENTS);
			count_if(true, c);
			grantable = grantable && COMPATIBLE
		:: else
		fi
	}
}

inline grant(session)
{
	check_arrival_order(session);
#ifdef ONCE
	CHECK(no_grant_when_done, !primary.run_complete);
#endif
	draft.ousted[c] = (limit[c] == 1 && commit_budget[c] > 0 -> draft.ROW(c, 0).token : draft.ousted[c]);
	draft.counter++;
	EACH(n, NAMES) {
		draft.ROW(c, n).token = (WANTS_NAME(c, n) -> draft.counter : 0)
	}
	report_lease(session, NEW_COMMIT);
	call[session].withdrawable = WITH(withdrawal);
	grant_under_way = grant_under_way || (WANTS_NAME(c, 0) && WITH(announce_grant));
	note_ousted()
}

inline serve(session)
{
	c = CLIENT_OF(session);
	judge_grantable(session);
	if
	:: HOLDS(draft, c) ->
		/* Its twin has just been granted. */
		call[session].floor = 0;
		report_lease(session, NEW_COMMIT)
	:: else ->
		if
		:: RUN_IS_COMPLETE -> decide(session, DONE, WITH(confirm_done))
		:: !RUN_IS_COMPLETE && grantable -> grant(session)
		:: else
		fi
	fi;
	progress = progress || batch_decided & BIT(session)
}

inline serve_queues()
{
	do
	:: progress = false;
		EACH(s, SESSIONS) {
			if
			:: call[s].queues & ~BIT(ARRIVALS) && !call[s].given_up -> serve(s)
			:: else
			fi
		}
		if
		:: progress
		:: else -> break
		fi
	od
}

inline begin_batch()
{
	EACH(s, SESSIONS) {
		if
		:: call[s].stage == POSTED ->
			call[s].stage = OPEN;
			batch_pending = batch_pending | BIT(s)
		:: else
		fi
	}
	snapshot_run_complete = primary.run_complete && !WITH(fresh_snapshot);
	keeper = DECIDING
}

inline forget_batch()
{
	copy_locks(draft, empty_database);
	batch_changed = false;
	batch_pending = 0;
	snapshot_run_complete = false;
	grant_under_way = false
}

inline decide_batch()
{
	copy_locks(draft, primary);
	record_ends_of_leases();
	apply_batch();
	serve_queues();
	check_no_deadlock();
	snapshot_run_complete = false;
	if
	:: batch_changed || batch_decided != 0 -> keeper = COMMITTING
	:: else -> forget_batch(); keeper = IDLE
	fi
}

inline publish()
{
	EACH(s, SESSIONS) {
		if
		:: batch_decided & BIT(s) ->
			leave(s, ARRIVALS);
			call[s].stage = DECIDED;
			call[s].unconfirmed = call[s].unconfirmed && WITH(wait_for_quorum)
		:: else
		fi
	}
	batch_decided = 0;
	keeper = IDLE
}

inline commit_batch()
{
	copy_locks(primary, draft);
	commits_unconfirmed = commits_unconfirmed || batch_changed;
	forget_batch();
	check_table();
	if
	:: WITH(publish_with_commit) -> publish()
	:: else -> keeper = PUBLISHING
	fi
}

/* A call that fails takes back the grant that it made, or leaves that to a retry. */
inline fail(session)
{
	failed_token = (call[session].withdrawable -> call[session].token : 0);
	forget_decision(session);
	call[session].outcome = FAILED;
	call[session].stage = ANSWERED;

	heir = TWIN_OF(session);
	if
	:: failed_token != 0 && REPORTS(heir, failed_token) && call[heir].operation == ACQUIRE && WITH(hand_over) ->
		call[heir].withdrawable = true
	:: else ->
		if
		:: failed_token != 0 ->
			call[session].operation = UNDO;
			call[session].token = failed_token;
			post(session)
		:: else
		fi
	fi
}

#define MAY_BE_REPORTED(session) \
	(!call[session].given_up && !call[session].unconfirmed && \
	 (call[session].end == 0 || call[session].end > now))

#ifdef CANCELS
#define MAY_TIME_OUT(session) call[session].unconfirmed
#else
#define MAY_TIME_OUT(session) false
#endif
#define MAY_FAIL(session) \
	(MAY_TIME_OUT(session) || call[session].given_up || (call[session].end != 0 && call[session].end <= now))

inline start_keeper()
{
	if
	:: primary.origin != timeline ->
		primary.counter = primary.counter + (WITH(token_leap) -> LEAP * (timeline - primary.origin) : 0);
		primary.origin = timeline
	:: else
	fi;
	commits_unconfirmed = WITH(first_commit);
	keeper = IDLE
}

/* The next keeper finds the undecided calls in the mailbox, and decides them again. */
inline lose_keeper()
{
	forget_batch();
	EACH(s, SESSIONS) {
		if
		:: call[s].stage == POSTED || call[s].stage == OPEN ->
			leave_queues(s);
			forget_decision(s);
			call[s].stage = POSTED
		:: else
		fi
	}
	batch_decided = 0;
	commits_unconfirmed = false;
	keeper = STARTING
}

active proctype Keeper()
{
end:
	do
	:: d_step { keeper == STARTING -> start_keeper() }
#ifdef ONCE
	:: d_step { keeper == IDLE -> begin_batch() }
	:: d_step { keeper == DECIDING -> decide_batch() }
#else
	/* Only a run's record can change what is decided in between. */
	:: d_step { keeper == IDLE -> begin_batch(); decide_batch() }
#endif
	:: d_step { keeper == COMMITTING -> commit_batch() }
	:: d_step { keeper == PUBLISHING -> publish() }
	od
}

/* The keeper's review of one session's decided call, between batches. */
active [SESSIONS] proctype Confirmation()
{
	byte session = _pid % SESSIONS;

end:
	do
	:: d_step { call[session].stage == DECIDED && MAY_BE_REPORTED(session) -> call[session].stage = ANSWERED }
	:: d_step { keeper == IDLE && call[session].stage == DECIDED && MAY_FAIL(session) -> fail(session) }
	od
}
