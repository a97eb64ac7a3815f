/* The clock, replication, and what can go wrong. */

byte faults;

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
	server_has_stopped = true
}

inline promote(successor)
{
	stop_server();
	copy_database(primary, successor);
	copy_database(standby, successor);
	timeline++;
	check_table();
	skip
}

active proctype World()
{
end:
	do
	:: d_step { now < TICKS -> now++ }
	:: d_step { replicate() }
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
