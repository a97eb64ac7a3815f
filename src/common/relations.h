/*
 * relations.h
 *		Finds the extension's tables.
 */
#ifndef LOCKFENCE_RELATIONS_H
#define LOCKFENCE_RELATIONS_H

#define LF_SCHEMA "lockfence"

typedef enum LfRelation
{
	LF_LEASES,
	LF_LEASES_INDEX,
	LF_LEASES_TOKEN_INDEX,
	LF_TOKENS,
	LF_ORIGIN,
	LF_STANDBY_MEMORY,
	LF_MARKS,
	LF_HISTORY,
	LF_HISTORY_NUMBER_INDEX,
	LF_HISTORY_TOKEN_INDEX,
	LF_ATTEMPTS,
	LF_ATTEMPTS_NUMBER_INDEX,
	LF_EXPECTED_JOBS,
	LF_POLICIES,
	LF_RUNS,
	LF_RUNS_KEY,
	LF_RUNS_KEEP_INDEX,
	LF_RELATION_COUNT
} LfRelation;

/*
 * One CREATE EXTENSION. Nothing in memory carries over from a dropped
 * extension to its successor, whose tokens start again at 1.
 */
typedef struct LfInstall
{
	Oid database;
	Oid leases; /* the lock table */
} LfInstall;

/* All of these may read the catalogs, so they need a transaction. */
extern Oid lf_relation_oid(LfRelation relation);
extern LfInstall lf_current_install(void);

/* Never 0. Rises when this process hears that the table's rows may have been written or moved. */
extern uint64 lf_relation_version(LfRelation relation);

/* Raises the table's lf_relation_version in every process, once the transaction commits. */
extern void lf_announce_change(Oid table);

/* Never 0. Rises with any change to what the catalogs say of the relation. */
extern uint64 lf_definition_version(LfRelation relation);

#endif
