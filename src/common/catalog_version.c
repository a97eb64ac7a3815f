/*
 * catalog_version.c
 *		Whether the database's SQL objects belong to this library.
 *
 * A library serves lock calls only on the catalog of its own version. The
 * views, the fence and the update work on every released catalog.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/rel.h"

#include "common/catalog_version.h"
#include "common/errors.h"
#include "common/relations.h"

static const char *
installed_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	const char *version = "unknown";
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("lockfence"));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	row = systable_getnext(scan);
	if (row != NULL)
		version = TextDatumGetCString(
			heap_getattr(row, Anum_pg_extension_extversion, RelationGetDescr(catalog), &isnull));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

/* Every update alters the lock table, so a yes stands until that table changes. */
bool
lf_catalog_is_current(void)
{
	static uint64 current_at;
	uint64 table_version = lf_definition_version(LF_LEASES);

	if (table_version == current_at)
		return true;
	AcceptInvalidationMessages();
	if (strcmp(installed_version(), LOCKFENCE_VERSION) != 0)
		return false;
	current_at = table_version;
	return true;
}

void
lf_require_current_catalog(void)
{
	if (!lf_catalog_is_current())
		ereport(ERROR, errcode(ERRCODE_LF_NO_KEEPER),
				errmsg("lock calls need version %s of extension \"lockfence\"", LOCKFENCE_VERSION),
				errdetail("The library is version %s, and this database has version %s.",
						  LOCKFENCE_VERSION, installed_version()),
				errhint("As a superuser, run ALTER EXTENSION lockfence UPDATE. If the database has "
						"the later version, install that one and restart the server."));
}
