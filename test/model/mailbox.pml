/* Calls and their queues. */

inline stand_behind(session, predecessor, which)
{
	EACH(slot, SESSIONS) {
		if
		:: call[slot].ahead[which] & BIT(predecessor) ->
			call[slot].ahead[which] = call[slot].ahead[which] | BIT(session)
		:: else
		fi
	}
	call[session].ahead[which] = call[predecessor].ahead[which] | BIT(predecessor);
	call[session].queues = call[session].queues | BIT(which)
}

inline stand_last(session, which)
{
	EACH(slot, SESSIONS) {
		if
		:: STANDS_IN(slot, which) -> call[session].ahead[which] = call[session].ahead[which] | BIT(slot)
		:: else
		fi
	}
	call[session].queues = call[session].queues | BIT(which)
}

inline leave(session, which)
{
	call[session].queues = call[session].queues & ~BIT(which);
	call[session].ahead[which] = 0;
	EACH(slot, SESSIONS) {
		call[slot].ahead[which] = call[slot].ahead[which] & ~BIT(session)
	}
}

inline leave_queues(session)
{
	EACH(queue, NAMES) {
		leave(session, queue)
	}
}

inline forget_decision(session)
{
	call[session].token =
		(call[session].operation == ACQUIRE || call[session].operation == WATCH -> 0 : call[session].token);
	call[session].outcome = 0;
	call[session].end = 0;
	call[session].withdrawable = false;
	call[session].unconfirmed = false
}

inline post(session)
{
	call[session].stage = POSTED;
	stand_last(session, ARRIVALS)
}

inline remove(session)
{
	leave_queues(session);
	leave(session, ARRIVALS);
	forget_decision(session);
	call[session].stage = 0;
	call[session].operation = 0;
	call[session].token = 0;
	call[session].given_up = false;
	call[session].floor = 0
}

/* Whether the session has a reply, not yet taken, that says this token is live. */
#define REPORTS(session, granted) \
	((call[session].stage == DECIDED || call[session].stage == ANSWERED) && \
	 call[session].end != 0 && call[session].token == (granted))
