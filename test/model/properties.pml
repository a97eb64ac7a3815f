/* What must hold, and the safeguards that a variant may take out. */

mtype:Property = {
	every_property,
	one_holder,				/* guarantee 1 */
	tokens_rise,			/* guarantee 2 */
	reported_is_safe,		/* guarantee 3 */
	ended_stays_ended,		/* guarantee 5, in part */
	arrival_order,			/* guarantee 6, in part */
	no_stale_commit,		/* guarantee 8 */
	failed_is_withdrawn,
	no_deadlock,
	work_commits_once,
	no_grant_when_done,
	grace_is_given
};

mtype:Safeguard = {
	nothing,
	wait_for_quorum, confirm_retries, confirm_denials, first_commit, token_leap,
	withdrawal, pinning, recall, undos_first, publish_with_commit,
	head_only, one_order, order_kept,
	smallest_limit,
	check_at_commit, announce_commit, announce_first, tombstones, count_commits,
	fresh_snapshot, confirm_done, unique_runs, record_with_work,
	record_ends, probing, noting_returns, merging
};

#ifndef WITHOUT
#define WITHOUT nothing
#endif
#ifndef ONLY
#define ONLY every_property
#endif

#define WITH(safeguard) (WITHOUT != safeguard)
#define CHECK(property, condition) \
	assert((ONLY != every_property && ONLY != property) || (condition))

byte highest_returned;
bool server_has_stopped;

hidden byte holders, least_limit, member, peer, outsider, is_waiting, can_progress;

inline count_nobody()
{
	holders = 0;
	least_limit = CLIENTS
}

inline count_if(condition, holder)
{
	if
	:: condition -> holders++; least_limit = MIN(least_limit, limit[holder])
	:: else
	fi
}

#define COMPATIBLE (holders <= least_limit)

/* By what the clients have been told, whatever the table says. */
inline check_one_holder()
{
	EACH(n, NAMES) {
		count_nobody();
		EACH(member, CLIENTS) {
			count_if(WANTS_NAME(member, n) && client[member].counts_on > now, member)
		}
		CHECK(one_holder, COMPATIBLE)
	}
}

/* After a grant, notes each ended grant of the first lock that it could not have lived beside. */
inline note_ousted()
{
	EACH(outsider, CLIENTS) {
		count_nobody();
		EACH(member, CLIENTS) {
			count_if(IS_LIVE(draft, member, 0) || member == outsider, member)
		}
		if
		:: !COMPATIBLE && commit_budget[outsider] > 0 ->
			draft.ousted[outsider] = draft.ROW(outsider, 0).token
		:: else
		fi
	}
}

/* Of a session that is about to be granted its locks. */
inline check_arrival_order(session)
{
	EACH(peer, SESSIONS) {
		CHECK(arrival_order,
			  !(call[session].ahead[ARRIVALS] & BIT(peer)) || call[peer].given_up ||
			  !(call[peer].queues & wants[CLIENT_OF(session)]))
	}
}

/* After a batch, whoever still waits must be waiting for a lease or a commit to end. */
inline check_no_deadlock()
{
	is_waiting = false;
	can_progress = false;
	EACH(member, SESSIONS) {
		is_waiting = is_waiting || (call[member].queues & ~BIT(ARRIVALS) && !call[member].given_up)
	}
	EACH(member, CLIENTS) {
		EACH(n, NAMES) {
			can_progress = can_progress || IS_LIVE(draft, member, n) || guard_committing[member]
		}
	}
	CHECK(no_deadlock, !is_waiting || can_progress)
}

/* The contract's formula for grace, applied to one tick without the quorum. */
inline note_grace_owed()
{
	EACH(member, CLIENTS) {
		if
		:: client[member].grace_until > now ->
			client[member].grace_until = MIN(now + 1 + TTL, client[member].counts_on + GRACE)
		:: else
		fi
	}
}

inline check_table()
{
	EACH(n, NAMES) {
		count_nobody();
		EACH(member, CLIENTS) {
			count_if(IS_LIVE(primary, member, n), member);
			CHECK(ended_stays_ended, !IS_GRANT(primary, member, n, client[member].told_ended))
		}
		CHECK(one_holder, COMPATIBLE)
	}
}
