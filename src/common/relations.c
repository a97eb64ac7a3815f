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
	[LF_TOKENS] = "tokens",
	[LF_MARKS] = "fence_marks",
};

static Oid known[LF_RELATION_COUNT];

static void
on_relation_change(Datum argument, Oid changed)
{
	for (int i = 0; i < LF_RELATION_COUNT; i++)
	{
		if (changed == known[i] || !OidIsValid(changed))
			known[i] = InvalidOid;
	}
}

static Oid
look_up(const char *name)
{
	static bool registered;
	Oid found;

	if (!registered)
		CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	registered = true;

	found = get_relname_relid(name, get_namespace_oid(LF_SCHEMA, true));
	if (!OidIsValid(found))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation \"%s.%s\" does not exist", LF_SCHEMA, name),
				errhint("The extension must be installed, and its objects must keep their names."));
	return found;
}

Oid
lf_relation_oid(LfRelation relation)
{
	if (!OidIsValid(known[relation]))
		known[relation] = look_up(names[relation]);
	return known[relation];
}

LfInstall
lf_current_install(void)
{
	return (LfInstall){.database = MyDatabaseId, .leases = lf_relation_oid(LF_LEASES)};
}
