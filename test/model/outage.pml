/* How the keeper learns of outages, for grace. */

/* The truth.  After a restart or a failover, too, the quorum is lost until it returns. */
bool quorum_lost;
byte quorum_back_at;

/* When the keeper last knew the database to be well. */
byte well_at;

#define IS_OUT (outage_ended == NEVER)

/* While a lease that the last outage extended can still be live, the two count as one. */
inline note_outage(ended)
{
	if
	:: outage_ended + TTL > well_at && WITH(merging) -> outage_began = MIN(outage_began, well_at)
	:: else -> outage_began = well_at
	fi;
	outage_ended = ended
}

/* What the keeper concludes from a commit or a probe that the quorum has confirmed, or not. */
inline review_outage()
{
	if
	:: quorum_lost && !IS_OUT -> note_outage(NEVER)
	:: quorum_lost && IS_OUT
	:: else ->
		if
		:: IS_OUT -> outage_ended = now
		:: !IS_OUT && quorum_back_at > well_at && WITH(noting_returns) -> note_outage(quorum_back_at)
		:: else
		fi;
		well_at = now
	fi
}

/* An idle keeper knows nothing, so it looks before it ends a lease that an outage would save. */
inline probe_for(holder)
{
#if GRACE > 0
	if
	:: !HOLDS(draft, holder) && !IS_OUT && WITH(probing) &&
	   LASTS_BEYOND(GRANT_OF(draft, holder).end, well_at) && now < GRANT_OF(draft, holder).end + GRACE ->
		review_outage()
	:: else
	fi
#else
	skip
#endif
}

inline forget_outages()
{
	outage_began = NEVER;
	outage_ended = 0;
	well_at = 0
}
