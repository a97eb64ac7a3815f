/*
 * setting_faults.c
 *		Settings that were stored although they cannot be read.
 *
 * The server passes over such a value with a warning that nobody may see, and
 * uses the default. For grace and the quorum that is less than was asked for.
 */
#include "postgres.h"

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "common/setting_faults.h"
#include "common/setting_rules.h"

static const char *
describe(const Assignment *assignment)
{
	return psprintf("%s = %s, set by %s", assignment->name, quote_literal_cstr(assignment->value),
					assignment->origin);
}

void
lf_require_valid(const Assignment *assignment)
{
	const char *advice =
		assignment != NULL ? lf_setting_advice(assignment->name, assignment->value) : NULL;

	if (advice != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for parameter \"%s\": \"%s\"", assignment->name,
					   assignment->value),
				errdetail("It was set by %s.", assignment->origin), errhint("%s", advice));
}

static void
add_faults(StringInfo faults, const List *assignments)
{
	const ListCell *cell;

	foreach(cell, assignments)
	{
		const Assignment *assignment = lfirst(cell);
		const char *advice = lf_setting_advice(assignment->name, assignment->value);

		if (advice != NULL && lf_find_assignment(assignments, assignment->name) == assignment)
			appendStringInfo(faults, "%s%s: %s", faults->len > 0 ? " " : "", describe(assignment),
							 advice);
	}
}

PG_FUNCTION_INFO_V1(lockfence_setting_faults);
Datum
lockfence_setting_faults(PG_FUNCTION_ARGS)
{
	const List *roles = lf_roles_with_assignments();
	const ListCell *cell;
	StringInfoData faults;

	initStringInfo(&faults);
	add_faults(&faults, lf_server_assignments());
	foreach(cell, roles)
		add_faults(&faults, lf_stored_assignments(lfirst_oid(cell)));
	if (faults.len == 0)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(faults.data));
}
