/* The keeper: it decides a batch, commits it, and answers once the quorum has the commit. */

#define LEAP 32

hidden byte twin, withdrawn;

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
	EACH(c, CLIENTS) {
		tombstone[c] = 0
	}
	skip
}

inline decide_batch()
{
	copy_locks(draft, primary);
	decide_all();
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
	if
	:: WITH(publish_with_commit) -> publish()
	:: else -> keeper = PUBLISHING
	fi
}

/* A call that fails takes back the grant that it made, or leaves that to a retry. */
inline fail(session)
{
	withdrawn = (call[session].withdrawable -> call[session].token : 0);
	forget_decision(session);
	call[session].outcome = FAILED;
	call[session].stage = ANSWERED;

	twin = TWIN_OF(session);
	if
	:: withdrawn == 0
	:: withdrawn != 0 && REPORTS(twin, withdrawn) && IS(twin, ACQUIRE) -> call[twin].withdrawable = true
	:: else ->
		call[session].operation = UNDO;
		call[session].token = withdrawn;
		post(session);
		if
		:: REPORTS(twin, withdrawn) && WITH(recall) -> forget_decision(twin); post(twin)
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
	:: d_step { keeper == IDLE -> decide_batch() }	/* a sweep, which collects no calls */
#if GRACE > 0
	:: d_step { keeper == IDLE -> review_outage() }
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
	:: d_step { keeper == IDLE && call[session].stage == DECIDED && MAY_BE_REPORTED(session) -> call[session].stage = ANSWERED }
	:: d_step { keeper == IDLE && call[session].stage == DECIDED && MAY_FAIL(session) -> fail(session) }
	od
}
