/*
 * counter.c
 *		Reads this database's token counter.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "common/relations.h"
#include "fence/counter.h"

int64
lf_token_counter(void)
{
	LOCAL_FCINFO(call, 1);
	Oid user;
	int security;
	Datum value;

	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){.value = ObjectIdGetDatum(lf_relation_oid(LF_TOKENS))};
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);
	value = pg_sequence_last_value(call);
	SetUserIdAndSecContext(user, security);
	return call->isnull ? 0 : DatumGetInt64(value);
}
