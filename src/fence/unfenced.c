/*
 * unfenced.c
 *		Writes that pass a fence with no token.
 *
 * They are counted in shared memory. A row in a table would make the writers
 * wait for each other, and a rollback would hide a writer that has yet to be
 * converted.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/monotonic.h"
#include "common/result_row.h"
#include "common/shared.h"
#include "fence/unfenced.h"

#define LOG_INTERVAL MILLISECONDS(10000) /* for each table */

typedef struct TableKey
{
	Oid database;
	Oid table;
} TableKey;

typedef struct UnfencedWrites
{
	TableKey key;
	int64 statements;
	TimestampTz last_at;
	NameData last_role;
	NameData last_application;
	int64 quiet_until; /* on the monotonic clock */
} UnfencedWrites;

typedef struct RunningStatement
{
	UnfencedStatement statement;
	Oid table;
	MemoryContext lifetime;
	MemoryContextCallback on_end;
	dlist_node node;
} RunningStatement;

static dlist_head running_statements = DLIST_STATIC_INIT(running_statements);

static dshash_table *
counts(void)
{
	return lf_shared_table(LF_TABLE_UNFENCED, sizeof(TableKey), sizeof(UnfencedWrites));
}

/* Not the current user, who is an owner in a cascade or a SECURITY DEFINER function. */
static char *
session_role(void)
{
	return GetUserNameFromId(GetOuterUserId(), false);
}

static bool
may_omit_token(const Fence *fence)
{
	return fence->token_is_optional ||
		   (fence->exempt != NIL && list_member(fence->exempt, makeString(session_role())));
}

static void
end_statement(void *arg)
{
	dlist_delete(&((RunningStatement *) arg)->node);
}

UnfencedStatement *
lf_unfenced_statement(const Fence *fence, MemoryContext lifetime)
{
	RunningStatement *running;
	dlist_iter iter;

	if (!may_omit_token(fence))
		return NULL;
	dlist_foreach(iter, &running_statements)
	{
		running = dlist_container(RunningStatement, node, iter.cur);
		if (running->table == fence->table && running->lifetime == lifetime)
			return &running->statement;
	}

	running = MemoryContextAlloc(lifetime, sizeof(RunningStatement));
	*running = (RunningStatement){.table = fence->table,
								  .lifetime = lifetime,
								  .on_end = {.func = end_statement, .arg = running}};
	MemoryContextRegisterResetCallback(lifetime, &running->on_end);
	dlist_push_head(&running_statements, &running->node);
	return &running->statement;
}

static char *
quoted(const char *name)
{
	StringInfoData text;

	initStringInfo(&text);
	escape_json(&text, name);
	return text.data;
}

void
lf_count_unfenced(const Fence *fence, UnfencedStatement *statement)
{
	TableKey key = {.database = MyDatabaseId, .table = fence->table};
	const char *role;
	UnfencedWrites *writes;
	int64 now;
	bool found;
	bool is_logged;

	if (statement->is_counted)
		return;
	statement->is_counted = true;
	role = session_role();
	now = lf_monotonic_now();

	writes = dshash_find_or_insert(counts(), &key, &found);
	if (!found)
		*writes = (UnfencedWrites){.key = key};
	writes->statements++;
	writes->last_at = GetCurrentTimestamp();
	namestrcpy(&writes->last_role, role);
	namestrcpy(&writes->last_application, application_name);
	is_logged = now >= writes->quiet_until;
	if (is_logged)
		writes->quiet_until = now + LOG_INTERVAL;
	dshash_release_lock(counts(), writes);

	if (is_logged)
		ereport(LOG,
				errmsg("write to protected table %s passed with no fencing token",
					   quoted(fence->table_name)),
				errdetail("It came from role %s, application %s.", quoted(role),
						  quoted(application_name)));
}

void
lf_forget_unfenced_writes(Oid table)
{
	TableKey key = {.database = MyDatabaseId, .table = table};

	(void) dshash_delete_key(counts(), &key);
}

PG_FUNCTION_INFO_V1(lockfence_read_unfenced_writes);
Datum
lockfence_read_unfenced_writes(PG_FUNCTION_ARGS)
{
	TableKey key = {.database = MyDatabaseId, .table = PG_GETARG_OID(0)};
	UnfencedWrites *shared = dshash_find(counts(), &key, false);
	bool has_none = shared == NULL;
	UnfencedWrites writes = {0};
	bool nulls[] = {false, has_none, has_none, has_none};
	Datum values[lengthof(nulls)];

	if (shared != NULL)
	{
		writes = *shared;
		dshash_release_lock(counts(), shared);
	}
	values[0] = Int64GetDatum(writes.statements);
	values[1] = TimestampTzGetDatum(writes.last_at);
	values[2] = NameGetDatum(&writes.last_role);
	values[3] = CStringGetTextDatum(NameStr(writes.last_application));
	return lf_result_row(fcinfo, lengthof(values), values, nulls);
}
