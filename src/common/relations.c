/*
 * relations.c
 *		Finds the extension's tables.
 *
 * Every call needs one, so each is remembered until its relation changes.
 *
 * A process that remembers a table's rows must hear of other writers. The
 * table's own invalidation cannot tell it, because ANALYZE, VACUUM and GRANT
 * send one too. So the trigger announce_change invalidates the table's row type,
 * which those leave alone. The writers that get past the trigger leave a trace in
 * the catalogs: a new file, or a trigger that has been disabled.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "common/relations.h"

static const char *const names[LF_RELATION_COUNT] = {
	[LF_LEASES] = "leases",
	[LF_LEASES_INDEX] = "leases_name",
	[LF_LEASES_TOKEN_INDEX] = "leases_shared_token",
	[LF_TOKENS] = "tokens",
	[LF_ORIGIN] = "origin",
	[LF_STANDBY_MEMORY] = "standby_memory",
	[LF_MARKS] = "fence_marks",
	[LF_HISTORY] = "ended_grants",
	[LF_HISTORY_NUMBER_INDEX] = "ended_grants_number",
	[LF_HISTORY_TOKEN_INDEX] = "ended_grants_token",
	[LF_ATTEMPTS] = "ended_attempts",
	[LF_ATTEMPTS_NUMBER_INDEX] = "ended_attempts_number",
	[LF_EXPECTED_JOBS] = "expected_jobs",
	[LF_POLICIES] = "lock_policies",
	[LF_RUNS] = "completed_runs",
	[LF_RUNS_KEY] = "completed_runs_pkey",
	[LF_RUNS_KEEP_INDEX] = "completed_runs_keep_until",
};

typedef struct Contents
{
	uint64 version;
	uint64 look_up; /* at which the rest was read */
	uint32 row_type_hash;
	Oid file;
	TransactionId announces_since;
} Contents;

static Oid known[LF_RELATION_COUNT];
static uint64 look_ups[LF_RELATION_COUNT];
static Contents contents[LF_RELATION_COUNT];

static void
on_relation_change(Datum argument, Oid changed)
{
	for (int i = 0; i < LF_RELATION_COUNT; i++)
	{
		if (changed == known[i] || !OidIsValid(changed))
			known[i] = InvalidOid;
	}
}

/* The hash is 0 if messages were lost, and one of them may have been an announcement. */
static void
on_type_change(Datum argument, int cache, uint32 hash)
{
	for (int i = 0; i < LF_RELATION_COUNT; i++)
	{
		if (hash == contents[i].row_type_hash || hash == 0)
			contents[i].version++;
	}
}

Oid
lf_relation_oid(LfRelation relation)
{
	static bool registered;

	if (OidIsValid(known[relation]))
		return known[relation];
	if (!registered)
	{
		CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
		CacheRegisterSyscacheCallback(TYPEOID, on_type_change, (Datum) 0);
	}
	registered = true;

	known[relation] = get_relname_relid(names[relation], get_namespace_oid(LF_SCHEMA, true));
	look_ups[relation]++;
	if (!OidIsValid(known[relation]))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation \"%s.%s\" does not exist", LF_SCHEMA, names[relation]),
				errhint("The extension must be installed, and its objects must keep their names."));
	return known[relation];
}

uint64
lf_definition_version(LfRelation relation)
{
	(void) lf_relation_oid(relation);
	return look_ups[relation];
}

/* The transaction that last changed the table's trigger, if that fires for every writer. */
static TransactionId
announces_since(Oid table)
{
	Relation triggers = table_open(TriggerRelationId, AccessShareLock);
	TransactionId since = InvalidTransactionId;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&keys[0], Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	ScanKeyInit(&keys[1], Anum_pg_trigger_tgname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("announce_change"));
	scan = systable_beginscan(triggers, TriggerRelidNameIndexId, true, NULL, lengthof(keys), keys);
	row = systable_getnext(scan);
	if (row != NULL && ((Form_pg_trigger) GETSTRUCT(row))->tgenabled == TRIGGER_FIRES_ALWAYS)
		since = HeapTupleHeaderGetRawXmin(row->t_data);
	systable_endscan(scan);
	table_close(triggers, AccessShareLock);
	return since;
}

static void
review_contents(Contents *seen, Oid table)
{
	TransactionId since = announces_since(table);
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
	const FormData_pg_class *class;

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for relation %u", table);
	class = (Form_pg_class) GETSTRUCT(row);
	if (!TransactionIdIsValid(since) || since != seen->announces_since ||
		class->relfilenode != seen->file)
		seen->version++;
	seen->announces_since = since;
	seen->file = class->relfilenode;
	seen->row_type_hash = GetSysCacheHashValue1(TYPEOID, ObjectIdGetDatum(class->reltype));
	ReleaseSysCache(row);
}

uint64
lf_relation_version(LfRelation relation)
{
	Contents *seen = &contents[relation];
	Oid table = lf_relation_oid(relation);

	if (seen->look_up != look_ups[relation])
		review_contents(seen, table);
	seen->look_up = look_ups[relation];
	return seen->version;
}

void
lf_announce_change(Oid table)
{
	Relation types = table_open(TypeRelationId, AccessShareLock);
	HeapTuple row = SearchSysCache1(TYPEOID, ObjectIdGetDatum(get_rel_type_id(table)));

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for the row type of relation %u", table);
	CacheInvalidateHeapTuple(types, row, NULL);
	ReleaseSysCache(row);
	table_close(types, AccessShareLock);
}

LfInstall
lf_current_install(void)
{
	return (LfInstall){.database = MyDatabaseId, .leases = lf_relation_oid(LF_LEASES)};
}
