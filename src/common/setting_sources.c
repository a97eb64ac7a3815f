/*
 * setting_sources.c
 *		Reads settings where the administrator wrote them, out of a session's reach.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_db_role_setting.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "common/string.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/rel.h"

#include "common/compat.h"
#include "common/setting_sources.h"

/* Files and shared catalogs may be in any encoding. */
static const char *
valid_copy(const char *foreign)
{
	char *copy = pstrdup(foreign);

	if (pg_verifymbstr(copy, (int) strlen(copy), true))
		return copy;
	for (char *at = copy; *at != '\0'; at++)
	{
		if (IS_HIGHBIT_SET(*at))
			*at = '?';
	}
	return copy;
}

static List *
add(List *assignments, const char *name, const char *value, const char *origin)
{
	Assignment *assignment;

	if (value == NULL || strchr(name, '.') == NULL)
		return assignments;
	assignment = palloc(sizeof(Assignment));
	*assignment = (Assignment){valid_copy(name), valid_copy(value), valid_copy(origin)};
	return lappend(assignments, assignment);
}

/* Takes "name=value". */
static List *
add_pair(List *assignments, const char *pair, const char *origin)
{
	char *name;
	char *value;

	ParseLongOption(pair, &name, &value);
	assignments = add(assignments, name, value, origin);
	compat_free_long_option(name);
	compat_free_long_option(value);
	return assignments;
}

static const char *
command_for(Oid database, Oid role)
{
	const char *database_name = OidIsValid(database) ? get_database_name(database) : NULL;
	const char *role_name = OidIsValid(role) ? GetUserNameFromId(role, true) : NULL;

	if (database_name == NULL)
		return psprintf("ALTER ROLE %s", role_name != NULL ? quote_identifier(role_name) : "ALL");
	if (role_name == NULL)
		return psprintf("ALTER DATABASE %s", quote_identifier(database_name));
	return psprintf("ALTER ROLE %s IN DATABASE %s", quote_identifier(role_name),
					quote_identifier(database_name));
}

static List *
add_from_catalog(List *assignments, Oid database, Oid role)
{
	Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&keys[0], Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(database));
	ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(role));
	scan = systable_beginscan(catalog, DbRoleSettingDatidRolidIndexId, true, NULL, 2, keys);
	row = systable_getnext(scan);
	if (HeapTupleIsValid(row))
	{
		bool isnull;
		Datum config = heap_getattr(row, Anum_pg_db_role_setting_setconfig,
									RelationGetDescr(catalog), &isnull);
		const char *command = command_for(database, role);
		Datum *items = NULL;
		int count = 0;

		if (!isnull)
			deconstruct_array(DatumGetArrayTypeP(config), TEXTOID, -1, false, TYPALIGN_INT, &items,
							  NULL, &count);
		for (int i = 0; i < count; i++)
			assignments = add_pair(assignments, TextDatumGetCString(items[i]), command);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return assignments;
}

List *
lf_stored_assignments(Oid role)
{
	return add_from_catalog(add_from_catalog(NIL, InvalidOid, role), MyDatabaseId, role);
}

List *
lf_roles_with_assignments(void)
{
	Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List *roles = list_make1_oid(InvalidOid);
	HeapTuple row;

	while ((row = systable_getnext(scan)) != NULL)
		roles = lappend_oid(roles, ((Form_pg_db_role_setting) GETSTRUCT(row))->setrole);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	list_sort(roles, list_oid_cmp);
	list_deduplicate_oid(roles);
	return roles;
}

/* The server records its arguments in postmaster.opts, each in double quotes. */
static List *
add_from_command_line(List *assignments)
{
	FILE *file = AllocateFile("postmaster.opts", "r");
	char *line;
	char *rest;

	if (file == NULL)
		return assignments;
	while ((line = pg_get_line(file, NULL)) != NULL)
	{
		for (char *arg = strtok_r(line, "\"", &rest); arg != NULL;
			 arg = strtok_r(NULL, "\"", &rest))
		{
			if (strncmp(arg, "--", 2) == 0 || strncmp(arg, "-c", 2) == 0)
				arg += 2;
			assignments = add_pair(assignments, arg, "the server's command line");
		}
	}
	FreeFile(file);
	return assignments;
}

static List *
add_from_file(List *assignments, const char *path)
{
	ConfigVariable *head = NULL;
	ConfigVariable *tail = NULL;

	(void) ParseConfigFile(path, false, NULL, 0, 0, DEBUG2, &head, &tail);
	for (const ConfigVariable *item = head; item != NULL; item = item->next)
	{
		/* The folder is not for every role to know. */
		if (!item->ignore)
			assignments =
				add(assignments, item->name, item->value, last_dir_separator(item->filename) + 1);
	}
	FreeConfigVariables(head);
	return assignments;
}

List *
lf_server_assignments(void)
{
	return add_from_command_line(
		add_from_file(add_from_file(NIL, ConfigFileName), PG_AUTOCONF_FILENAME));
}

const Assignment *
lf_find_assignment(const List *assignments, const char *name)
{
	for (int i = list_length(assignments) - 1; i >= 0; i--)
	{
		const Assignment *assignment = list_nth(assignments, i);

		if (pg_strcasecmp(assignment->name, name) == 0)
			return assignment;
	}
	return NULL;
}
