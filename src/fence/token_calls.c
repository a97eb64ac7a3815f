/*
 * token_calls.c
 *		The calls with which a writer presents its token.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "common/arguments.h"
#include "common/settings.h"
#include "fence/admit.h"
#include "fence/pending.h"
#include "fence/target.h"
#include "lock/for_fence.h"

/* The call that the client has made under autocommit in this transaction, or NULL. */
static const char *autocommit_call;

static void
warn_if_nothing_written(XactEvent event, void *arg)
{
	const char *call = autocommit_call;

	autocommit_call = NULL;

	/* In a pipeline, BEGIN may have followed. */
	if (call != NULL && event == XACT_EVENT_PRE_COMMIT && !IsTransactionBlock() &&
		!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		ereport(WARNING, errcode(ERRCODE_NO_ACTIVE_SQL_TRANSACTION),
				errmsg("lockfence.%s has no effect outside a transaction block", call),
				errdetail("It lasts until the transaction ends, and this one wrote nothing."),
				errhint("Call it after BEGIN, in the transaction that writes."));
}

/* Not in a function or procedure, which may guard itself and then find nothing to write. */
static bool
is_in_clients_select(FunctionCallInfo fcinfo)
{
	const QueryDesc *query = ActivePortal == NULL ? NULL : ActivePortal->queryDesc;

	return query != NULL && query->estate != NULL && fcinfo->flinfo != NULL &&
		   query->estate->es_query_cxt == fcinfo->flinfo->fn_mcxt;
}

static void
note_autocommit(FunctionCallInfo fcinfo, const char *call)
{
	static bool registered;

	if (IsTransactionBlock() || !is_in_clients_select(fcinfo))
		return;
	if (!registered)
		RegisterXactCallback(warn_if_nothing_written, NULL);
	registered = true;
	autocommit_call = call;
}

PG_FUNCTION_INFO_V1(lockfence_use_token);
Datum
lockfence_use_token(PG_FUNCTION_ARGS)
{
	lf_set_local_token(lf_token_arg(fcinfo, 0));
	note_autocommit(fcinfo, "use_token");
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lockfence_guard);
Datum
lockfence_guard(PG_FUNCTION_ARGS)
{
	char name[LF_MAX_NAME_BYTES + 1];
	int64 token;

	lf_text_arg(fcinfo, 0, "name", name, sizeof(name));
	token = lf_token_arg(fcinfo, 1);
	if (lf_guard(name, token))
		lf_set_local_token(token);
	note_autocommit(fcinfo, "guard");
	PG_RETURN_VOID();
}

static void
check_may_write(Oid table)
{
	Oid user = GetUserId();
	AclMode any_write = ACL_INSERT | ACL_UPDATE | ACL_DELETE | ACL_TRUNCATE;

	if (pg_class_aclmask(table, user, any_write, ACLMASK_ANY) == 0 &&
		pg_attribute_aclcheck_all(table, user, ACL_INSERT | ACL_UPDATE, ACLMASK_ANY) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(table));
}

/* A stale transaction may hold the whole table, after TRUNCATE for one. */
static Relation
open_past_stale_holder(Oid table, int64 token)
{
	Fence presumed = {.table = table, .table_name = get_rel_name(table)};
	Relation rel;

	if (presumed.table_name != NULL)
		lf_begin_mark_wait(&presumed, NULL, token);
	rel = lf_open_table(table, RowExclusiveLock);
	lf_end_mark_wait();
	return rel;
}

PG_FUNCTION_INFO_V1(lockfence_raise_fence);
Datum
lockfence_raise_fence(PG_FUNCTION_ARGS)
{
	Oid table = lf_table_arg(fcinfo, "raise_fence()");
	int64 token = lf_token_arg(fcinfo, 1);
	Relation rel;
	Fence fence;
	const char *key;

	check_may_write(table);
	rel = open_past_stale_holder(table, token);
	fence = lf_required_fence(rel);
	if (fence.key_column != NULL)
		(void) lf_required_arg(fcinfo, 2, "key");
	key = lf_key_arg(fcinfo, 2, &fence);
	lf_admit(&fence, key, token);
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}
