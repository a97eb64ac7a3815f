/*
 * reset.c
 *		Lowers a fence after a bogus token.
 *
 * Everyone else relies on marks only rising, so all writers are shut out first.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "fence/admit.h"
#include "fence/marks.h"
#include "fence/reset.h"
#include "fence/seed.h"
#include "fence/target.h"

static Oid resetting_table;
static int resetting_depth;

static int
trigger_depth(void)
{
	return DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH));
}

/* What the table's other triggers write meanwhile is fenced as usual. */
bool
lf_is_resetting(Oid table)
{
	return table == resetting_table && trigger_depth() == resetting_depth + 1;
}

static char *
lowering_query(Relation rel, const Fence *fence, bool for_one_key)
{
	const char *column = quote_identifier(fence->token_column);
	char *query = psprintf("UPDATE %s SET %s = $1 WHERE %s OPERATOR(pg_catalog.>) $1",
						   quote_qualified_identifier(get_namespace_name(RelationGetNamespace(rel)),
													  RelationGetRelationName(rel)),
						   column, column);

	if (!for_one_key)
		return query;
	return psprintf("%s AND %s::pg_catalog.text OPERATOR(pg_catalog.=) $2", query,
					quote_identifier(fence->key_column));
}

/* With the latest snapshot and without row-level security, so that no row is missed. */
static void
run_lowering(const char *query, const char *key, int64 token)
{
	Oid types[] = {INT8OID, TEXTOID};
	Datum values[] = {Int64GetDatum(token), CStringGetTextDatum(key == NULL ? "" : key)};
	Oid user;
	int security;
	SPIPlanPtr plan;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(user, security | SECURITY_NOFORCE_RLS);
	SPI_connect();
	plan = SPI_prepare(query, lengthof(types), types);
	if (plan == NULL || SPI_execute_snapshot(plan, values, NULL, GetLatestSnapshot(),
											 InvalidSnapshot, false, true, 0) < 0)
		elog(ERROR, "could not run \"%s\"", query);
	SPI_finish();
	SetUserIdAndSecContext(user, security);
}

static void
lower_column(const Fence *fence, const char *query, const char *key, int64 token)
{
	resetting_depth = trigger_depth();
	resetting_table = fence->table;
	PG_TRY();
	{
		run_lowering(query, key, token);
	}
	PG_FINALLY();
	{
		resetting_table = InvalidOid;
	}
	PG_END_TRY();
}

static void
lower_marks(Fence *fence, const char *key, int64 token)
{
	int64 floor = lf_ensure_seeded(fence);
	Mark mark = {.id = {.table = fence->table, .key = key}};

	lf_forget_admissions();
	if (key == NULL)
	{
		lf_marks_lower(fence->table, token);
		return;
	}
	lf_mark_read(&mark);
	if ((mark.exists ? mark.token : floor) > token)
		lf_mark_write(&mark, token);
}

PG_FUNCTION_INFO_V1(lockfence_reset_fence);
Datum
lockfence_reset_fence(PG_FUNCTION_ARGS)
{
	int64 token = lf_token_arg(fcinfo, 1);
	Relation rel = lf_open_own_table(fcinfo, "reset_fence()", ShareRowExclusiveLock);
	Fence fence = lf_required_fence(rel);
	const char *key = lf_key_arg(fcinfo, 2, &fence);

	lf_check_is_root(rel, &fence);
	(void) find_all_inheritors(fence.table, ShareRowExclusiveLock, NULL);
	lower_marks(&fence, key, token);
	lower_column(&fence, lowering_query(rel, &fence, key != NULL), key, token);
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}
