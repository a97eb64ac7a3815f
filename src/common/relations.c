/*
 * relations.c
 *		Finds the extension's tables.
 *
 * Every call needs one, so each is remembered until its relation changes.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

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
	[LF_POLICIES] = "lock_policies",
	[LF_RUNS] = "completed_runs",
	[LF_RUNS_KEY] = "completed_runs_pkey",
	[LF_RUNS_KEEP_INDEX] = "completed_runs_keep_until",
};

static Oid known[LF_RELATION_COUNT];
static uint64 look_ups[LF_RELATION_COUNT];

static void
on_relation_change(Datum argument, Oid changed)
{
	for (int i = 0; i < LF_RELATION_COUNT; i++)
	{
		if (changed == known[i] || !OidIsValid(changed))
			known[i] = InvalidOid;
	}
}

Oid
lf_relation_oid(LfRelation relation)
{
	static bool registered;

	if (OidIsValid(known[relation]))
		return known[relation];
	if (!registered)
		CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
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
lf_relation_version(LfRelation relation)
{
	(void) lf_relation_oid(relation);
	return look_ups[relation];
}

LfInstall
lf_current_install(void)
{
	return (LfInstall){.database = MyDatabaseId, .leases = lf_relation_oid(LF_LEASES)};
}
