/*
 * result_row.h
 *		The row that a function with OUT parameters returns.
 */
#ifndef LOCKFENCE_RESULT_ROW_H
#define LOCKFENCE_RESULT_ROW_H

#include "access/htup_details.h"
#include "funcapi.h"

static inline Datum
lf_result_row(FunctionCallInfo fcinfo, int count, Datum *values, bool *nulls)
{
	TupleDesc columns;

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE ||
		columns->natts != count)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("lockfence's SQL objects do not match its library"),
				errhint("Run ALTER EXTENSION lockfence UPDATE."));
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}

#endif
