/*
 * datums.c
 *		Stands in for the arguments and results of SQL functions.
 */
#include "postgres.h"

#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "test/simulator/standins/standins.h"

PER_PROCESS ResultSet *result_set;

text *
cstring_to_text(const char *s)
{
	size_t length = strlen(s);
	text *result = palloc(VARHDRSZ + length + 1);

	SET_VARSIZE(result, VARHDRSZ + length);
	memcpy(VARDATA(result), s, length + 1);
	return result;
}

char *
text_to_cstring(const text *t)
{
	return pstrdup((const char *) t + VARHDRSZ);
}

struct varlena *
pg_detoast_datum(struct varlena *datum)
{
	return datum;
}

struct varlena *
pg_detoast_datum_packed(struct varlena *datum)
{
	return datum;
}

int
pg_mbcliplen(const char *mbstr, int len, int limit)
{
	return Min(len, limit);
}

ArrayType *
make_array(int length)
{
	ArrayType *array = palloc0(ARR_OVERHEAD_NONULLS(1) + length * sizeof(Datum));

	array->ndim = 1;
	ARR_DIMS(array)[0] = length;
	return array;
}

ArrayType *
construct_array(Datum *elems, int nelems, Oid elmtype, int elmlen, bool elmbyval, char elmalign)
{
	ArrayType *array = make_array(nelems);

	memcpy(ARR_DATA_PTR(array), elems, nelems * sizeof(Datum));
	return array;
}

int
ArrayGetNItems(int ndim, const int *dims)
{
	return dims[0];
}

void
deconstruct_array(ArrayType *array, Oid elmtype, int elmlen, bool elmbyval, char elmalign,
				  Datum **elemsp, bool **nullsp, int *nelemsp)
{
	*elemsp = (Datum *) ARR_DATA_PTR(array);
	*nelemsp = ARR_DIMS(array)[0];
}

Datum
DirectFunctionCall2Coll(PGFunction func, Oid collation, Datum arg1, Datum arg2)
{
	LOCAL_FCINFO(fcinfo, 2);

	InitFunctionCallInfoData(*fcinfo, NULL, 2, collation, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){.value = arg1};
	fcinfo->args[1] = (NullableDatum){.value = arg2};
	return func(fcinfo);
}

Datum
timestamptz_pl_interval(PG_FUNCTION_ARGS)
{
	PG_RETURN_TIMESTAMPTZ(PG_GETARG_TIMESTAMPTZ(0) + PG_GETARG_INTERVAL_P(1)->time);
}

int
timestamp_cmp_internal(Timestamp dt1, Timestamp dt2)
{
	return (dt1 > dt2) - (dt1 < dt2);
}

const char *
timestamptz_to_str(TimestampTz t)
{
	return "";
}

TypeFuncClass
get_call_result_type(FunctionCallInfo fcinfo, Oid *resultTypeId, TupleDesc *resultTupleDesc)
{
	*resultTupleDesc = palloc0(sizeof(**resultTupleDesc));
	(*resultTupleDesc)->natts = result_set->columns;
	return TYPEFUNC_COMPOSITE;
}

#if PG_VERSION_NUM >= 170000
#define INPUT const
#else
#define INPUT
#endif

void
tuplestore_putvalues(Tuplestorestate *state, TupleDesc tdesc, INPUT Datum *values,
					 INPUT bool *isnull)
{
	ResultRow *row = &result_set->rows[result_set->count];

	if (result_set->count == MAX_RESULT_ROWS)
		return;
	result_set->count++;
	memcpy(row->values, values, result_set->columns * sizeof(Datum));
	memcpy(row->nulls, isnull, result_set->columns * sizeof(bool));
}

HeapTuple
heap_form_tuple(TupleDesc tupleDescriptor, INPUT Datum *values, INPUT bool *isnull)
{
	tuplestore_putvalues(NULL, tupleDescriptor, values, isnull);
	return palloc0(sizeof(HeapTupleData));
}
