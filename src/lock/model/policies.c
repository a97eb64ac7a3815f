/*
 * policies.c
 *		The policies that administrators have set on lock names.
 *
 * A process keeps them all, sorted by prefix. The last one that sorts no later
 * than a name either matches it, or descends from the longest one that does.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/latest_rows.h"
#include "lock/model/policies.h"
#include "lock/model/tables.h"

/* In the order of the table lockfence.lock_policies. */
typedef enum Column
{
	COLUMN_PREFIX,
	COLUMN_ROLES,
	COLUMN_MAX_TTL,
	COLUMN_DELAY,
	COLUMN_FULL_HISTORY,
	COLUMN_COUNT
} Column;

static const Oid column_types[COLUMN_COUNT] = {
	[COLUMN_PREFIX] = TEXTOID,	  [COLUMN_ROLES] = NAMEARRAYOID,   [COLUMN_MAX_TTL] = INTERVALOID,
	[COLUMN_DELAY] = INTERVALOID, [COLUMN_FULL_HISTORY] = BOOLOID,
};

static const Policy no_policy = {.prefix = ""};

static MemoryContext policy_context;
static List *policies;
static uint64 policies_version;
static uint64 roles_version;

/* set_policy has checked its range. */
static int64
microseconds_in(Datum interval, bool isnull)
{
	const Interval *span = DatumGetIntervalP(interval);

	return isnull ? 0 : span->day * USECS_PER_DAY + span->time;
}

static List *
names_in(Datum array)
{
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	List *names = NIL;
	Datum name;
	bool isnull;

	while (array_iterate(iterator, &name, &isnull))
	{
		if (!isnull)
			names = lappend(names, pstrdup(NameStr(*DatumGetName(name))));
	}
	array_free_iterator(iterator);
	return names;
}

static void
add_policy(Relation table, HeapTuple row)
{
	MemoryContext caller_context = MemoryContextSwitchTo(policy_context);
	Policy *policy = palloc0(sizeof(Policy));
	Datum values[COLUMN_COUNT];
	bool nulls[COLUMN_COUNT];

	heap_deform_tuple(row, RelationGetDescr(table), values, nulls);
	policy->prefix = TextDatumGetCString(values[COLUMN_PREFIX]);
	policy->limits_roles = !nulls[COLUMN_ROLES];
	if (policy->limits_roles)
		policy->roles = names_in(values[COLUMN_ROLES]);
	policy->max_ttl = microseconds_in(values[COLUMN_MAX_TTL], nulls[COLUMN_MAX_TTL]);
	policy->delay = microseconds_in(values[COLUMN_DELAY], nulls[COLUMN_DELAY]);
	policy->full_history = DatumGetBool(values[COLUMN_FULL_HISTORY]);
	policies = lappend(policies, policy);
	MemoryContextSwitchTo(caller_context);
}

static int
by_prefix(const ListCell *a, const ListCell *b)
{
	return strcmp(((const Policy *) lfirst(a))->prefix, ((const Policy *) lfirst(b))->prefix);
}

static const Policy *
matching_ancestor(const Policy *policy, const char *name)
{
	while (strncmp(name, policy->prefix, strlen(policy->prefix)) != 0)
		policy = policy->parent;
	return policy;
}

static void
read_policies(void)
{
	Relation table = table_open_checked(LF_POLICIES, AccessShareLock, column_types, COLUMN_COUNT);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan =
		systable_beginscan(table, InvalidOid, false, lf_scan_snapshot(snapshot), 0, NULL);
	const Policy *previous = &no_policy;
	ListCell *cell;
	HeapTuple row;

	/* For a list of roles that is long enough to be toasted. */
	PushActiveSnapshot(snapshot);
	while ((row = lf_next_visible_row(scan, snapshot)) != NULL)
		add_policy(table, row);
	PopActiveSnapshot();
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, AccessShareLock);

	list_sort(policies, by_prefix);
	foreach(cell, policies)
	{
		Policy *policy = lfirst(cell);

		policy->parent = matching_ancestor(previous, policy->prefix);
		previous = policy;
	}
}

static void
on_role_change(Datum argument, int cache, uint32 hash)
{
	roles_version++;
}

void
policies_refresh(void)
{
	uint64 version = lf_relation_version(LF_POLICIES);

	if (version == policies_version)
		return;
	if (policy_context == NULL)
	{
		policy_context =
			AllocSetContextCreate(TopMemoryContext, "lockfence policies", ALLOCSET_SMALL_SIZES);

		/* The server's own cache of memberships rests on the same three. */
		CacheRegisterSyscacheCallback(AUTHOID, on_role_change, (Datum) 0);
		CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, on_role_change, (Datum) 0);
		CacheRegisterSyscacheCallback(DATABASEOID, on_role_change, (Datum) 0);
	}
	MemoryContextReset(policy_context);
	policies = NIL;
	read_policies();
	policies_version = version;
}

uint64
policies_current_version(void)
{
	return policies_version;
}

const Policy *
policy_for(const char *name)
{
	const Policy *nearest = &no_policy;
	int low = 0;
	int high = list_length(policies);

	while (low < high)
	{
		int middle = low + (high - low) / 2;
		const Policy *policy = list_nth(policies, middle);

		if (strcmp(policy->prefix, name) <= 0)
		{
			nearest = policy;
			low = middle + 1;
		}
		else
			high = middle;
	}
	return matching_ancestor(nearest, name);
}

static bool
lists_role(const Policy *policy, Oid role)
{
	const ListCell *cell;

	foreach(cell, policy->roles)
	{
		Oid named = get_role_oid(lfirst(cell), true);

		if (OidIsValid(named) && has_privs_of_role(role, named))
			return true;
	}
	return false;
}

bool
policy_admits_role(const Policy *policy, Oid role)
{
	/* The check itself may hear of a change, and its answer must not outlast that. */
	uint64 version = roles_version;

	if (!policy->limits_roles)
		return true;
	if (policy->checked_role != role || policy->checked_version != version)
	{
		Policy *ours = unconstify(Policy *, policy);

		ours->admits_checked_role = superuser_arg(role) || lists_role(policy, role);
		ours->checked_role = role;
		ours->checked_version = version;
	}
	return policy->admits_checked_role;
}
