/* The clock, replication, and what can go wrong. */

byte faults;

inline tick()
{
	if
	:: quorum_lost -> note_grace_owed()
	:: else
	fi;
	now++
}

/* The standby may lag for as long as it likes.  Only grace needs the quorum to be lost outright. */
inline replicate()
{
	copy_database(standby, primary);
	commits_unconfirmed = false;
	EACH(s, SESSIONS) {
		call[s].unconfirmed = call[s].unconfirmed && batch_decided & BIT(s)
	}
	skip
}

/* Shared memory is lost, and every open transaction. */
inline stop_server()
{
	faults++;
	lose_keeper();
	EACH(s, SESSIONS) {
		remove(s)
	}
	EACH(c, CLIENTS) {
		end_transaction(c)
	}
	forget_outages();
	quorum_lost = GRACE > 0;
	server_has_stopped = true
}

inline promote(successor)
{
	stop_server();
	copy_database(primary, successor);
	copy_database(standby, successor);
	timeline++
}

active proctype World()
{
end:
	do
	:: d_step { now < TICKS -> tick() }
	:: d_step { !quorum_lost -> replicate() }
	:: d_step { quorum_lost -> quorum_lost = false; quorum_back_at = now }
	:: d_step { check_table(); skip }
#ifdef QUORUM_LOSSES
	:: d_step { faults < FAULTS && !quorum_lost -> faults++; quorum_lost = true }
#endif
#ifdef FALSE_OUTAGES
	:: d_step { faults < FAULTS -> faults++; outage_began = 0; outage_ended = NEVER }
	:: d_step { faults < FAULTS -> faults++; forget_outages() }
#endif
#ifdef KEEPER_DEATHS
	:: d_step { faults < FAULTS && keeper != STARTING -> faults++; lose_keeper() }
#endif
#ifdef CRASHES
	:: d_step { faults < FAULTS -> stop_server() }
#endif
#ifdef FAILOVERS
	:: d_step { faults < FAULTS -> promote(standby) }
#endif
#ifdef LAGGING_FAILOVERS
	:: d_step { faults < FAULTS -> copy_database(backup, standby) }
	:: d_step { faults < FAULTS -> promote(backup) }
#endif
	od
}
