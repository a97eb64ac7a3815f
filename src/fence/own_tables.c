/*
 * own_tables.c
 *		Keeps DDL from changing who writes the extension's tables, and what fires then.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "fence/own_tables.h"

#define EXTENSION_NAME "lockfence"
#define DISCARDING_TRIGGER "discard_replicated"

/* The triggers that a subscription's worker must fire. It fires no ordinary one. */
static const struct
{
	const char *name;
	const char *mode;
} special_triggers[] = {
	{"announce_change", "ALWAYS"}, {DISCARDING_TRIGGER, "REPLICA"}, {"import_mark", "ALWAYS"},
	{"import_run", "REPLICA"},	   {"put_marks_back", "REPLICA"},	{"save_marks", "REPLICA"},
};

static bool
is_own_table(Oid table)
{
	Oid extension = getExtensionOfObject(RelationRelationId, table);

	return OidIsValid(extension) && extension == get_extension_oid(EXTENSION_NAME, true) &&
		   get_rel_relkind(table) != RELKIND_VIEW;
}

static bool
has_trigger(Oid table, const char *name)
{
	return OidIsValid(get_trigger_oid(table, name, true));
}

/*
 * The library writes these tables below the executor, which fires no trigger.
 * Whatever follows changes with one would miss them. pg_repack does, and would
 * then put its incomplete copy in the table's place.
 */
void
lf_check_new_trigger(Oid table, const char *trigger_name)
{
	if (!is_own_table(table) ||
		(creating_extension && CurrentExtensionObject == get_extension_oid(EXTENSION_NAME, true)))
		return;
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot create trigger \"%s\" on table \"%s\" of extension \"%s\"", trigger_name,
				   get_rel_name(table), EXTENSION_NAME),
			errdetail("lockfence writes its tables without firing triggers, so the trigger would "
					  "miss changes."),
			errhint("Leave these tables out. For pg_repack, add --exclude-extension=%s.",
					EXTENSION_NAME));
}

static void
enable_trigger(Oid table, const char *name, const char *mode)
{
	const char *table_name = quote_qualified_identifier(
		get_namespace_name(get_rel_namespace(table)), get_rel_name(table));
	const char *command = psprintf("ALTER TABLE %s ENABLE %s TRIGGER %s", table_name, mode, name);

	SPI_connect();
	if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run \"%s\"", command);
	SPI_finish();
}

/*
 * A restore with --disable-triggers switches all of a table's triggers off, and
 * then on as ordinary ones. It may also fail in between. Ours do it no harm.
 */
void
lf_restore_trigger_modes(Oid table, const char *trigger_name)
{
	if (!is_own_table(table))
		return;
	for (size_t i = 0; i < lengthof(special_triggers); i++)
	{
		const char *name = special_triggers[i].name;

		if ((trigger_name == NULL || strcmp(trigger_name, name) == 0) && has_trigger(table, name))
			enable_trigger(table, name, special_triggers[i].mode);
	}
}

/*
 * A worker looks for the row of an UPDATE or DELETE before a trigger can discard
 * the change, and most of these tables have no key to find it by. It skips a
 * table that its subscription does not list, TRUNCATE included, at no cost.
 *
 * A table whose first copy is under way stays, since its worker has a
 * replication slot to drop.
 */
void
lf_unsubscribe_own_tables(const char *subscription_name)
{
	Oid subscription = get_subscription_oid(subscription_name, false);
	Relation catalog = table_open(SubscriptionRelRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	HeapTuple row;

	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		const FormData_pg_subscription_rel *listed = (Form_pg_subscription_rel) GETSTRUCT(row);

		if (listed->srsubid == subscription &&
			(listed->srsubstate == SUBREL_STATE_INIT || listed->srsubstate == SUBREL_STATE_READY) &&
			has_trigger(listed->srrelid, DISCARDING_TRIGGER) && is_own_table(listed->srrelid))
			RemoveSubscriptionRel(subscription, listed->srrelid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}
