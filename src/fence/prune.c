/*
 * prune.c
 *		Replaces the marks of keys that have long been idle by the table's floor.
 *
 * The floor rises first, and only marks that it covers are deleted. So no key
 * accepts a token that it would have refused, whatever limit the caller gives.
 * The limit only decides which tokens the keys without a mark go on accepting.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_authid.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "fence/admit.h"
#include "fence/counter.h"
#include "fence/marks.h"
#include "fence/protocol.h"
#include "fence/seed.h"
#include "fence/target.h"

/*
 * A lease that has run out counts until its end is on record, since grace or a
 * renewal that is under way may yet save it. The view of grants leaves those out.
 */
static int64
lowest_live_token(void)
{
	const char *query = "SELECT pg_catalog.min(token) FROM lockfence.leases "
						"WHERE NOT released AND pg_catalog.isfinite(expires_at)";
	Oid user;
	int security;
	SPIPlanPtr plan;
	bool is_null;
	int64 token;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);
	SPI_connect();
	plan = SPI_prepare(query, 0, NULL);
	if (plan == NULL || SPI_execute_snapshot(plan, NULL, NULL, GetLatestSnapshot(), InvalidSnapshot,
											 true, false, 1) != SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", query);
	token = DatumGetInt64(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null));
	SPI_finish();
	SetUserIdAndSecContext(user, security);
	return is_null ? PG_INT64_MAX : token;
}

/*
 * A token that no grant of this database, live or yet to come, is below. The
 * marks are read first: a grant that the query then misses is above all of them.
 * A mark above the counter is bogus or foreign, and must not become the floor.
 */
static int64
limit_from_grants(Oid table)
{
	int64 above_marks = lf_highest_key_mark(table, lf_token_counter() + 1) + 1;
	int64 lowest_live = lowest_live_token();

	return Min(above_marks, lowest_live);
}

static int64
prune_below(Oid table, int64 limit)
{
	int64 highest = lf_highest_key_mark(table, limit);

	/* Under a floor above the limit, these keys would begin to refuse tokens that are in use. */
	if (highest == 0 || lf_raise_floor(table, highest) > limit)
		return 0;
	lf_forget_admissions();
	return lf_marks_delete_covered(table, highest);
}

PG_FUNCTION_INFO_V1(lockfence_prune_marks);
Datum
lockfence_prune_marks(PG_FUNCTION_ARGS)
{
	Relation rel = lf_open_own_table(fcinfo, "prune_marks()", RowExclusiveLock);
	Fence fence = lf_required_fence(rel);
	int64 limit;
	int64 pruned;

	lf_check_is_root(rel, &fence);
	if (fence.key_column == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("table \"%s\" is not fenced per key", fence.table_name),
				errdetail("It has one mark, so there is nothing to prune."));
	(void) lf_ensure_seeded(&fence);
	limit = PG_ARGISNULL(1) ? limit_from_grants(fence.table) : lf_token_arg(fcinfo, 1);
	pruned = prune_below(fence.table, limit);
	table_close(rel, NoLock);
	PG_RETURN_INT64(pruned);
}
