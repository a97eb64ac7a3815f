/*
 * own_tables.c
 *		Keeps other people's triggers off the extension's tables.
 *
 * The library writes these tables below the executor, which fires no trigger.
 * Whatever follows changes with one would miss them. pg_repack does, and would
 * then put its incomplete copy in the table's place.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "commands/extension.h"
#include "utils/lsyscache.h"

#include "fence/own_tables.h"

#define EXTENSION_NAME "lockfence"

void
lf_check_new_trigger(Oid table, const char *trigger_name)
{
	Oid extension = getExtensionOfObject(RelationRelationId, table);

	if (!OidIsValid(extension) || extension != get_extension_oid(EXTENSION_NAME, true) ||
		get_rel_relkind(table) == RELKIND_VIEW)
		return;
	if (creating_extension && CurrentExtensionObject == extension)
		return;
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot create trigger \"%s\" on table \"%s\" of extension \"%s\"", trigger_name,
				   get_rel_name(table), EXTENSION_NAME),
			errdetail("lockfence writes its tables without firing triggers, so the trigger would "
					  "miss changes."),
			errhint("Leave these tables out. For pg_repack, add --exclude-extension=%s.",
					EXTENSION_NAME));
}
