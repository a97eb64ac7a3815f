/*
 * set_policy.c
 *		The SQL functions with which administrators change policies.
 *
 * They run as the extension's owner, and in the caller's transaction.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/acl.h"
#include "utils/array.h"

#include "common/arguments.h"
#include "common/compat.h"

#define MOST_ARGUMENTS 5

/* The keeper reads all policies after each change, and one call may meet them all. */
#define MAX_POLICIES 10000
#define MAX_ROLES_IN_POLICY 1000
#define MAX_ROLES_IN_ALL 100000

static void
check_prefix(FunctionCallInfo fcinfo)
{
	size_t bytes = VARSIZE_ANY_EXHDR(DatumGetTextPP(lf_required_arg(fcinfo, 0, "prefix")));

	if (bytes > LF_MAX_NAME_BYTES)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("prefix must be at most %d bytes long", LF_MAX_NAME_BYTES),
				errdetail("It has %zu bytes.", bytes));
}

static void
check_roles(ArrayType *roles)
{
	ArrayIterator iterator = array_create_iterator(roles, 0, NULL);
	int count = ArrayGetNItems(ARR_NDIM(roles), ARR_DIMS(roles));
	Datum role;
	bool isnull;

	if (count > MAX_ROLES_IN_POLICY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("roles must not have more than %d elements", MAX_ROLES_IN_POLICY),
				errdetail("It has %d.", count),
				errhint("Make them members of one role, and list that."));
	while (array_iterate(iterator, &role, &isnull))
	{
		if (isnull)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("roles must not contain a null"));
		(void) get_role_oid(NameStr(*DatumGetName(role)), false);
	}
	array_free_iterator(iterator);
}

/* Runs a statement with the function's own arguments. Returns whether it gave or changed a row. */
static bool
run_on_policies(FunctionCallInfo fcinfo, const char *sql)
{
	Oid types[MOST_ARGUMENTS] = {TEXTOID, NAMEARRAYOID, INTERVALOID, INTERVALOID, BOOLOID};
	Datum values[MOST_ARGUMENTS];
	char nulls[MOST_ARGUMENTS];
	bool has_rows;

	for (int i = 0; i < PG_NARGS(); i++)
	{
		values[i] = PG_GETARG_DATUM(i);
		nulls[i] = PG_ARGISNULL(i) ? 'n' : ' ';
	}
	SPI_connect();
	if (SPI_execute_with_args(sql, PG_NARGS(), types, values, nulls, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	has_rows = SPI_processed > 0;
	SPI_finish();
	return has_rows;
}

static void
check_room(FunctionCallInfo fcinfo)
{
	if (run_on_policies(fcinfo, psprintf("SELECT FROM lockfence.lock_policies "
										 "HAVING count(*) >= %d AND NOT bool_or(prefix = $1)",
										 MAX_POLICIES)))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot have more than %d policies", MAX_POLICIES),
				errhint("Give names that share a policy one prefix."));
	if (!PG_ARGISNULL(1) &&
		run_on_policies(fcinfo, psprintf("SELECT FROM lockfence.lock_policies WHERE prefix <> $1 "
										 "HAVING sum(cardinality(roles)) + cardinality($2) > %d",
										 MAX_ROLES_IN_ALL)))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("policies cannot list more than %d roles in all", MAX_ROLES_IN_ALL),
				errhint("Make them members of one role, and list that."));
}

PG_FUNCTION_INFO_V1(lockfence_set_policy);
Datum
lockfence_set_policy(PG_FUNCTION_ARGS)
{
	check_prefix(fcinfo);
	if (!PG_ARGISNULL(1))
		check_roles(PG_GETARG_ARRAYTYPE_P(1));
	if (!PG_ARGISNULL(2))
		(void) lf_duration_arg(fcinfo, 2, "max_ttl", LF_MIN_TTL_MS);
	if (!PG_ARGISNULL(3))
		(void) lf_duration_arg(fcinfo, 3, "delay", 0);
	(void) lf_required_arg(fcinfo, 4, "full_history");
	check_room(fcinfo);

	(void) run_on_policies(fcinfo,
						   "INSERT INTO lockfence.lock_policies VALUES ($1, $2, $3, $4, $5) "
						   "ON CONFLICT (prefix) DO UPDATE "
						   "SET roles = $2, max_ttl = $3, delay = $4, full_history = $5");
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lockfence_drop_policy);
Datum
lockfence_drop_policy(PG_FUNCTION_ARGS)
{
	check_prefix(fcinfo);
	PG_RETURN_BOOL(
		run_on_policies(fcinfo, "DELETE FROM lockfence.lock_policies WHERE prefix = $1"));
}
