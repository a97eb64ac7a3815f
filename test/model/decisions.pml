/* What the keeper decides in one batch.  Throughout, c is the client of the call at hand. */

hidden byte retried, grantable;
hidden byte just_ended[CLIENTS];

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

inline set_end(holder, value)
{
	EACH(n, NAMES) {
		draft.ROW(holder, n).end = (WANTS_NAME(holder, n) -> value : ENDED)
	}
	batch_changed = true
}

inline end_grant(holder)
{
	just_ended[holder] = draft.ROW(holder, 0).token;
	set_end(holder, ENDED)
}

inline report_grant(session, proof)
{
	call[session].token = GRANT_OF(draft, c).token;
	call[session].end = GRANT_OF(draft, c).end;
	decide(session, YES, proof)
}

/* With one TTL for all, no grace reaches beyond a fresh lease. */
inline renew(session, proof)
{
	set_end(c, now + TTL);
	report_grant(session, proof)
}

inline expire_grants()
{
	EACH(c, CLIENTS) {
		just_ended[c] = 0;
		probe_for(c);
		if
		:: GRANT_OF(draft, c).end != ENDED && !HOLDS(draft, c) && WITH(record_ends) ->
#ifndef FALSE_OUTAGES
			CHECK(grace_is_given, GRANT_OF(draft, c).token != client[c].token || client[c].grace_until <= now);
#endif
			end_grant(c)
		:: else
		fi
	}
}

/* A retry goes right behind the original, in every queue. */
inline join_queues(session)
{
	other = TWIN_OF(session);
	retried = call[other].queues & wants[c];
	EACH(n, NAMES) {
		if
		:: retried & BIT(n) && (WITH(one_order) || n == 0) -> stand_behind(session, other, n)
		:: else ->
			if
			:: WANTS_NAME(c, n) -> stand_last(session, n)
			:: else
			fi
		fi
	}
	if
	:: retried -> leave(session, ARRIVALS); stand_behind(session, other, ARRIVALS)
	:: else
	fi
}

#define ASKS_OF_LIVE_GRANT(session) IS_GRANT(draft, c, FIRST_NAME(c), call[session].token)
#define IS(session, request) (call[session].operation == request)

inline apply(session)
{
	if
	:: IS(session, UNDO) ->
		if
		:: ASKS_OF_LIVE_GRANT(session) -> end_grant(c)
		:: else
		fi;
		decide(session, FAILED, NO_PROOF)
	:: !IS(session, UNDO) && call[session].given_up -> decide(session, FAILED, NO_PROOF)
	:: else ->
		if
		:: IS(session, ACQUIRE) -> join_queues(session)
		:: IS(session, RENEW) && ASKS_OF_LIVE_GRANT(session) -> renew(session, NEW_COMMIT)
		:: IS(session, RELEASE) && ASKS_OF_LIVE_GRANT(session) -> end_grant(c); decide(session, YES, NEW_COMMIT)
		:: IS(session, WATCH) && HOLDS(draft, c) -> report_grant(session, EARLIER_COMMITS)
		:: else -> decide(session, NO, EARLIER_COMMITS && WITH(confirm_denials))
		fi
	fi
}

#define GOES_FIRST(session) (IS(session, UNDO) && WITH(undos_first))

/* Takes s out of batch_pending: an undo if there is one, or else the earliest. */
inline take_next()
{
	s = SESSIONS;
	EACH(other, SESSIONS) {
		if
		:: batch_pending & BIT(other) &&
		   (s == SESSIONS || GOES_FIRST(other) ||
			(!GOES_FIRST(s) && call[s].ahead[ARRIVALS] & BIT(other) && WITH(order_kept))) -> s = other
		:: else
		fi
	}
	batch_pending = batch_pending & ~BIT(s);
	c = CLIENT_OF(s)
}

/* Counts the live grants of lock n, and the one that c asks for. */
inline count_holders()
{
	count_nobody();
	EACH(other, CLIENTS) {
		count_if(IS_LIVE(draft, other, n), other)
	}
	least_limit = (WITH(smallest_limit) -> least_limit : CLIENTS);
	count_if(true, c)
}

/* A grant keeps its place for as long as a commit that it guards is under way. */
inline ask_guards()
{
	n = 0;
	count_holders();
	EACH(other, CLIENTS) {
		tombstone[other] = (WITH(tombstones) -> just_ended[other] : 0);
		count_if(guard_committing[other] && !IS_GRANT(draft, other, 0, guard_token[other]) &&
				 (WITH(count_commits) || limit[other] == 1 || limit[c] == 1),
				 other)
	}
	grantable = COMPATIBLE
}

inline judge(session)
{
	grantable = true;
	EACH(n, NAMES) {
		EACH(other, SESSIONS) {
			grantable = grantable &&
				(!(call[session].ahead[n] & BIT(other)) || call[other].given_up || !WITH(head_only))
		}
		count_holders();
		grantable = grantable && (COMPATIBLE || !WANTS_NAME(c, n))
	}
	if
	:: grantable && WANTS_NAME(c, 0) -> ask_guards()
	:: else
	fi
}

inline grant(session)
{
	check_arrival_order(session);
	CHECK(no_grant_when_done, !primary.run_complete);
	draft.ousted[c] = (limit[c] == 1 && commit_budget[c] > 0 -> draft.ROW(c, 0).token : draft.ousted[c]);
	draft.counter++;
	EACH(n, NAMES) {
		draft.ROW(c, n).token = (WANTS_NAME(c, n) -> draft.counter : 0)
	}
	renew(session, NEW_COMMIT);
	call[session].withdrawable = WITH(withdrawal);
	note_ousted()
}

#define RUN_IS_COMPLETE (WITH(fresh_snapshot) -> primary.run_complete : snapshot_run_complete)

inline examine(session)
{
	if
	:: HOLDS(draft, c) -> grantable = false
	:: else -> judge(session)
	fi;
	if
	:: RUN_IS_COMPLETE -> decide(session, DONE, WITH(confirm_done))
	:: !RUN_IS_COMPLETE && HOLDS(draft, c) -> call[session].floor = 0; renew(session, WITH(confirm_retries))
	:: !RUN_IS_COMPLETE && grantable -> grant(session)
	:: else
	fi
}

inline decide_all()
{
	expire_grants();
	do
	:: batch_pending != 0 -> take_next(); apply(s)
	:: else -> break
	od;

	/* One pass in order of arrival serves every queue. */
	EACH(s, SESSIONS) {
		batch_pending = batch_pending | (call[s].queues & ~BIT(ARRIVALS) && !call[s].given_up -> BIT(s) : 0)
	}
	do
	:: batch_pending != 0 -> take_next(); examine(s)
	:: else -> break
	od;
	check_no_deadlock()
}
