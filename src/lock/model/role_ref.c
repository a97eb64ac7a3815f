/*
 * role_ref.c
 *		The type by which a row refers to its owner.
 *
 * Like regrole, it is an OID that is dumped by name. Unlike regrole, it takes a
 * role that this cluster lacks for nobody, so that the restore goes on. Only a
 * superuser has nobody's rights.
 */
#include "postgres.h"

#include "fmgr.h"
#include "libpq/pqformat.h"
#include "utils/acl.h"
#include "utils/varlena.h"

PG_FUNCTION_INFO_V1(lockfence_role_ref_in);
Datum
lockfence_role_ref_in(PG_FUNCTION_ARGS)
{
	char *spelled = pstrdup(PG_GETARG_CSTRING(0));
	List *parts;

	/* A dropped role is dumped as its number, which would mean another role here. */
	if (isdigit((unsigned char) spelled[0]) || strcmp(spelled, "-") == 0 ||
		!SplitIdentifierString(spelled, '.', &parts) || list_length(parts) != 1)
		PG_RETURN_OID(InvalidOid);
	PG_RETURN_OID(get_role_oid(linitial(parts), true));
}

/* A binary subscription sends a number, as regrole does, which would mean another role here. */
PG_FUNCTION_INFO_V1(lockfence_role_ref_recv);
Datum
lockfence_role_ref_recv(PG_FUNCTION_ARGS)
{
	(void) pq_getmsgint((StringInfo) PG_GETARG_POINTER(0), sizeof(Oid));
	PG_RETURN_OID(InvalidOid);
}
