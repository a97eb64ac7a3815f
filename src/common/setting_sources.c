/*
 * setting_sources.c
 *		Reads a setting where the administrator wrote it, out of a session's reach.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_db_role_setting.h"
#include "catalog/pg_type.h"
#include "common/string.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/rel.h"

#include "common/compat.h"
#include "common/setting_sources.h"

/* Takes the value from "name=value", if the name is the one wanted. */
static void
match_assignment(const char *assignment, const char *wanted, char **found)
{
	char *name;
	char *value;

	ParseLongOption(assignment, &name, &value);
	if (value != NULL && pg_strcasecmp(name, wanted) == 0)
		*found = pstrdup(value);
	compat_free_long_option(name);
	compat_free_long_option(value);
}

static char *
from_catalog(Oid database, const char *name)
{
	Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
	char *found = NULL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&keys[0], Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(database));
	ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(InvalidOid));
	scan = systable_beginscan(catalog, DbRoleSettingDatidRolidIndexId, true, NULL, 2, keys);
	row = systable_getnext(scan);
	if (HeapTupleIsValid(row))
	{
		bool isnull;
		Datum config = heap_getattr(row, Anum_pg_db_role_setting_setconfig,
									RelationGetDescr(catalog), &isnull);
		Datum *items = NULL;
		int count = 0;

		if (!isnull)
			deconstruct_array(DatumGetArrayTypeP(config), TEXTOID, -1, false, TYPALIGN_INT, &items,
							  NULL, &count);
		for (int i = 0; i < count; i++)
			match_assignment(TextDatumGetCString(items[i]), name, &found);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

char *
lf_database_setting(const char *name)
{
	char *found = from_catalog(MyDatabaseId, name);

	return found != NULL ? found : from_catalog(InvalidOid, name);
}

/* The server records its arguments in postmaster.opts, each in double quotes. */
static char *
from_command_line(const char *name)
{
	FILE *file = AllocateFile("postmaster.opts", "r");
	char *found = NULL;
	char *line;
	char *rest;

	if (file == NULL)
		return NULL;
	while ((line = pg_get_line(file, NULL)) != NULL)
	{
		for (char *arg = strtok_r(line, "\"", &rest); arg != NULL;
			 arg = strtok_r(NULL, "\"", &rest))
		{
			if (strncmp(arg, "--", 2) == 0 || strncmp(arg, "-c", 2) == 0)
				arg += 2;
			match_assignment(arg, name, &found);
		}
	}
	FreeFile(file);
	return found;
}

static char *
from_file(const char *path, const char *name)
{
	ConfigVariable *head = NULL;
	ConfigVariable *tail = NULL;
	char *found = NULL;

	(void) ParseConfigFile(path, false, NULL, 0, 0, DEBUG2, &head, &tail);
	for (const ConfigVariable *item = head; item != NULL; item = item->next)
	{
		if (!item->ignore && pg_strcasecmp(item->name, name) == 0)
			found = pstrdup(item->value);
	}
	FreeConfigVariables(head);
	return found;
}

char *
lf_server_setting(const char *name)
{
	char *found = from_command_line(name);

	if (found == NULL)
		found = from_file(PG_AUTOCONF_FILENAME, name);
	if (found == NULL)
		found = from_file(ConfigFileName, name);
	return found;
}
