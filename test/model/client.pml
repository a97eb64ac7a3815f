/* Clients: their lock calls, and their guarded transactions.  Any of them may pause anywhere. */

#define ME client[CLIENT_OF(session)]
#define MAY_CALL (call[session].stage == 0 && ME.calls < call_budget[CLIENT_OF(session)])

inline ask(session, request, about)
{
	ME.calls++;
	call[session].operation = request;
	call[session].token = about;
	post(session)
}

inline let_go(session)
{
	ME.released = true;
	ME.counts_on = 0;
	ME.grace_until = 0
}

/* Once a token is reported, the call that made its grant can no longer withdraw it. */
inline pin_grant(granted)
{
	EACH(other, SESSIONS) {
		call[other].withdrawable = call[other].withdrawable && !(REPORTS(other, granted) && WITH(pinning))
	}
}

#define STANDBY_ROW GRANT_OF(standby, c)

inline learn_lease(session)
{
	CHECK(reported_is_safe,
		  STANDBY_ROW.token > call[session].token ||
		  (STANDBY_ROW.token == call[session].token &&
		   (STANDBY_ROW.end >= call[session].end || STANDBY_ROW.end == ENDED)));
	CHECK(tokens_rise, call[session].token > call[session].floor);
	EACH(other, CLIENTS) {
		CHECK(tokens_rise, other == c || client[other].token != call[session].token)
	}
	highest_returned = MAX(highest_returned, call[session].token);
	if
	:: call[session].token >= ME.token && !ME.released ->
		ME.token = call[session].token;
		ME.counts_on = MAX(ME.counts_on, call[session].end);
		ME.grace_until = (GRACE > 0 -> MAX(ME.grace_until, call[session].end) : 0)
	:: else
	fi;
	check_one_holder()
}

inline learn_end(session)
{
	CHECK(reported_is_safe, STANDBY_ROW.token != call[session].token || STANDBY_ROW.end == ENDED);
	ME.told_ended = MAX(ME.told_ended, call[session].token)
}

inline take_reply(session)
{
	c = CLIENT_OF(session);
	if
	:: call[session].outcome == YES && call[session].operation != RELEASE ->
		learn_lease(session);
		pin_grant(call[session].token)
	:: call[session].outcome == YES && call[session].operation == RELEASE || call[session].outcome == NO ->
		learn_end(session)
	:: call[session].outcome == DONE -> CHECK(reported_is_safe, standby.run_complete)
	:: call[session].outcome == FAILED
	fi;
	remove(session);
	CHECK(failed_is_withdrawn,
		  !HOLDS(primary, c) || GRANT_OF(primary, c).token <= ME.token || ME.released ||
		  call[TWIN_OF(session)].stage != 0 || server_has_stopped)
}

inline give_up(session)
{
	call[session].given_up = true;
	if
	:: call[session].stage == OPEN && call[session].operation != UNDO -> call[session].stage = POSTED
	:: call[session].stage == ANSWERED -> call[session].stage = DECIDED
	:: else
	fi
}

/* A client may repeat its acquire at any time, which covers every reply that can be lost. */
active [SESSIONS] proctype Session()
{
	byte session = _pid % SESSIONS;

end:
	do
	:: d_step { MAY_CALL && !ME.released -> ask(session, ACQUIRE, 0); call[session].floor = highest_returned }
	:: d_step { MAY_CALL && ME.token != 0 -> ask(session, RENEW, ME.token) }
	:: d_step { MAY_CALL && ME.token != 0 -> let_go(session); ask(session, RELEASE, ME.token) }
#ifdef WATCHES
	:: d_step { MAY_CALL && session >= CLIENTS -> ask(session, WATCH, 0) }
#endif
	:: d_step { call[session].stage == ANSWERED -> take_reply(session) }
#ifdef CANCELS
	:: d_step { call[session].stage != 0 && !call[session].given_up && call[session].outcome != FAILED -> give_up(session) }
#endif
	od
}

mtype:Progress = { BEGUN, ANNOUNCED, CHECKED, UNRECORDED, COMMITTED };

mtype:Progress transaction[CLIENTS];

inline end_transaction(holder)
{
	transaction[holder] = 0;
	guard_token[holder] = 0;
	guard_committing[holder] = false
}

inline announce_commit_or_fail(holder, next)
{
	if
	:: tombstone[holder] == guard_token[holder] -> end_transaction(holder)
	:: else -> guard_committing[holder] = WITH(announce_commit); transaction[holder] = next
	fi
}

inline check_grant_or_fail(holder, next)
{
	if
	:: IS_GRANT(primary, holder, 0, guard_token[holder]) || !WITH(check_at_commit) -> transaction[holder] = next
	:: else -> end_transaction(holder)
	fi
}

/* It waits for no standby, as with synchronous_commit = local, or a cancel. */
inline commit(holder)
{
	CHECK(no_stale_commit, guard_token[holder] > primary.ousted[holder]);
	transaction[holder] = COMMITTED;
#ifdef ONCE
	if
	:: primary.run_complete && WITH(unique_runs)
	:: else ->
		primary.work_done++;
		primary.run_complete = WITH(record_with_work);
		transaction[holder] = (WITH(record_with_work) -> COMMITTED : UNRECORDED)
	fi;
	CHECK(work_commits_once, primary.work_done <= 1)
#endif
}

active [CLIENTS] proctype GuardedTransaction()
{
	byte holder = _pid % CLIENTS;

end:
	do
	:: d_step {
		transaction[holder] == 0 && client[holder].commits < commit_budget[holder] &&
		IS_GRANT(primary, holder, 0, client[holder].token) ->
		client[holder].commits++;
		guard_token[holder] = client[holder].token;
		transaction[holder] = BEGUN
	}
	:: d_step {
		transaction[holder] == BEGUN ->
		if
		:: WITH(announce_first) -> announce_commit_or_fail(holder, ANNOUNCED)
		:: else -> check_grant_or_fail(holder, ANNOUNCED)
		fi
	}
	:: d_step {
		transaction[holder] == ANNOUNCED ->
		if
		:: WITH(announce_first) -> check_grant_or_fail(holder, CHECKED)
		:: else -> announce_commit_or_fail(holder, CHECKED)
		fi
	}
	:: d_step { transaction[holder] == CHECKED -> commit(holder) }
	:: d_step { transaction[holder] == UNRECORDED -> primary.run_complete = true; transaction[holder] = COMMITTED }
	:: d_step { transaction[holder] == COMMITTED -> end_transaction(holder) }
	od
}
