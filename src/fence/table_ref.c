/*
 * table_ref.c
 *		The type by which a mark refers to its table.
 *
 * Like regclass, it is an OID that travels by name, so that marks find their
 * tables in another database. Unlike regclass, it never travels as a number,
 * which would mean some other table there, and a name that is unknown there is
 * no error: one table left out of a dump must not cost all the marks, nor stall
 * a subscription.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "common/compat.h"

#define NO_TABLE "-"

static Oid
table_named(const char *name)
{
	if (strcmp(name, NO_TABLE) == 0)
		return InvalidOid;
	return RangeVarGetRelid(
		makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(name))), NoLock, true);
}

static char *
name_of(Oid table)
{
	const char *name = get_rel_name(table);

	if (name == NULL)
		return pstrdup(NO_TABLE);
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)), name);
}

PG_FUNCTION_INFO_V1(lockfence_table_ref_in);
Datum
lockfence_table_ref_in(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(table_named(PG_GETARG_CSTRING(0)));
}

PG_FUNCTION_INFO_V1(lockfence_table_ref_out);
Datum
lockfence_table_ref_out(PG_FUNCTION_ARGS)
{
	PG_RETURN_CSTRING(name_of(PG_GETARG_OID(0)));
}

PG_FUNCTION_INFO_V1(lockfence_table_ref_recv);
Datum
lockfence_table_ref_recv(PG_FUNCTION_ARGS)
{
	StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
	int length;

	PG_RETURN_OID(table_named(pq_getmsgtext(message, message->len - message->cursor, &length)));
}

PG_FUNCTION_INFO_V1(lockfence_table_ref_send);
Datum
lockfence_table_ref_send(PG_FUNCTION_ARGS)
{
	const char *name = name_of(PG_GETARG_OID(0));
	StringInfoData message;

	pq_begintypsend(&message);
	pq_sendtext(&message, name, (int) strlen(name));
	PG_RETURN_BYTEA_P(pq_endtypsend(&message));
}
