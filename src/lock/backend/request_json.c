/*
 * request_json.c
 *		Reads the requests of enqueue and withdraw.
 *
 * A mistake in one request must fail no other, so it is noted and not raised.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "common/arguments.h"
#include "common/monotonic.h"
#include "common/settings.h"
#include "lock/backend/request_json.h"

#define DEFAULT_TTL (10 * USECS_PER_SEC)

typedef enum Field
{
	FIELD_ID,
	FIELD_HOLDER,
	FIELD_NAMES,
	FIELD_TTL,
	FIELD_GRACE,
	FIELD_COUNT,
	FIELD_SHARED,
	FIELD_MAX_HOLDERS,
	FIELD_RUN,
	FIELD_DURABLE,
	FIELD_QUEUE,
	NUMBER_OF_FIELDS
} Field;

static const char *const field_names[NUMBER_OF_FIELDS] = {
	[FIELD_ID] = "id",		   [FIELD_HOLDER] = "holder",
	[FIELD_NAMES] = "names",   [FIELD_TTL] = "ttl",
	[FIELD_GRACE] = "grace",   [FIELD_COUNT] = "count",
	[FIELD_SHARED] = "shared", [FIELD_MAX_HOLDERS] = "max_holders",
	[FIELD_RUN] = "run",	   [FIELD_DURABLE] = "durable",
	[FIELD_QUEUE] = "queue",
};

/* One object, and the request that it becomes. An absent field is a JSON null. */
typedef struct Reader
{
	JsonbValue fields[NUMBER_OF_FIELDS];
	Request *request;
} Reader;

/* The first mistake is the one that is reported. */
static void
refuse(const Reader *reader, const char *field, const char *complaint)
{
	Problem *problem = &reader->request->problem;

	if (problem->sqlstate == 0)
		*problem = (Problem){ERRCODE_INVALID_PARAMETER_VALUE,
							 psprintf("field \"%s\" %s", field, complaint)};
}

static bool
has(const Reader *reader, Field field)
{
	return reader->fields[field].type != jbvNull;
}

static Field
field_named(const JsonbValue *key)
{
	Field field = 0;

	while (field < NUMBER_OF_FIELDS &&
		   (strlen(field_names[field]) != (size_t) key->val.string.len ||
			memcmp(field_names[field], key->val.string.val, key->val.string.len) != 0))
		field++;
	return field;
}

static void
find_fields(Reader *reader, JsonbContainer *object)
{
	JsonbIterator *iterator = JsonbIteratorInit(object);
	JsonbValue key;

	(void) JsonbIteratorNext(&iterator, &key, true);
	while (JsonbIteratorNext(&iterator, &key, true) == WJB_KEY)
	{
		Field field = field_named(&key);
		JsonbValue ignored;

		if (field == NUMBER_OF_FIELDS && reader->request->problem.sqlstate == 0)
			refuse(reader, pnstrdup(key.val.string.val, key.val.string.len), "is unknown");
		(void) JsonbIteratorNext(
			&iterator, field < NUMBER_OF_FIELDS ? &reader->fields[field] : &ignored, true);
	}
}

static bool
is_text(const JsonbValue *value, size_t max_bytes)
{
	return value->type == jbvString && value->val.string.len > 0 &&
		   (size_t) value->val.string.len <= max_bytes;
}

/* The buffer's size sets the limit. */
static void
read_text(const Reader *reader, Field field, char *buffer, size_t size)
{
	const JsonbValue *value = &reader->fields[field];

	if (!has(reader, field))
		refuse(reader, field_names[field], "is required");
	else if (!is_text(value, size - 1))
		refuse(reader, field_names[field],
			   psprintf("must be a string of 1 to %zu bytes", size - 1));
	else
	{
		memcpy(buffer, value->val.string.val, value->val.string.len);
		buffer[value->val.string.len] = '\0';
	}
}

static bool
read_boolean(const Reader *reader, Field field, bool if_absent)
{
	if (reader->fields[field].type == jbvBool)
		return reader->fields[field].val.boolean;
	if (has(reader, field))
		refuse(reader, field_names[field], "must be true or false");
	return if_absent;
}

/* Gives NaN for anything else, which lies in no range. */
static double
number_in(const Reader *reader, Field field)
{
	const JsonbValue *value = &reader->fields[field];

	if (value->type != jbvNumeric)
		return NAN;
	return DatumGetFloat8(
		DirectFunctionCall1(numeric_float8_no_overflow, NumericGetDatum(value->val.numeric)));
}

/* Gives 0 if the field is absent. */
static int32
read_count(const Reader *reader, Field field, int32 max)
{
	double number = number_in(reader, field);

	if (number >= 1 && number <= max && number == floor(number))
		return (int32) number;
	if (has(reader, field))
		refuse(reader, field_names[field], psprintf("must be a whole number from 1 to %d", max));
	return 0;
}

static int64
read_seconds(const Reader *reader, Field field, int64 min, int64 max)
{
	double microseconds = rint(number_in(reader, field) * USECS_PER_SEC);
	bool may_be_zero = field == FIELD_GRACE;

	if ((microseconds >= (double) min && microseconds <= (double) max) ||
		(may_be_zero && microseconds == 0))
		return (int64) microseconds;
	refuse(reader, field_names[field],
		   psprintf("must be %sa number of seconds from %g to %.0f", may_be_zero ? "0, or " : "",
					(double) min / USECS_PER_SEC, (double) max / USECS_PER_SEC));
	return 0;
}

/* Gives NULL unless the value is an array. */
static JsonbContainer *
as_array(const JsonbValue *value)
{
	return value->type == jbvBinary && JsonContainerIsArray(value->val.binary.data)
			   ? value->val.binary.data
			   : NULL;
}

static void
read_names(const Reader *reader)
{
	JsonbContainer *array = as_array(&reader->fields[FIELD_NAMES]);
	Request *request = reader->request;
	JsonbIterator *iterator;
	JsonbValue name;

	if (array == NULL || JsonContainerSize(array) == 0)
	{
		refuse(reader, "names",
			   has(reader, FIELD_NAMES) ? "must be an array of one name or more" : "is required");
		return;
	}
	request->items = palloc0(JsonContainerSize(array) * sizeof(RequestItem));
	iterator = JsonbIteratorInit(array);
	(void) JsonbIteratorNext(&iterator, &name, true);
	while (JsonbIteratorNext(&iterator, &name, true) == WJB_ELEM)
	{
		if (!is_text(&name, LF_MAX_NAME_BYTES))
		{
			refuse(reader, "names",
				   psprintf("must have only strings of 1 to %d bytes", LF_MAX_NAME_BYTES));
			return;
		}
		request->items[request->count++].name = pnstrdup(name.val.string.val, name.val.string.len);
	}
	if (request->count > 1)
		request_drop_repeats(request);
}

/* Each of these makes another kind of acquire, and only a count goes with several names. */
static void
check_kind(const Reader *reader)
{
	const Arguments *arguments = &reader->request->arguments;
	const char *kinds[] = {
		reader->request->count > 1 && arguments->wanted == ALL_ITEMS ? "several names" : NULL,
		arguments->wanted != ALL_ITEMS ? "count" : NULL,
		arguments->terms.max_holders > 0 ? "max_holders"
		: arguments->terms.shared		 ? "shared"
										 : NULL,
		arguments->run[0] != '\0' ? "run" : NULL,
		!arguments->terms.durable ? "durable" : NULL,
	};
	const char *first = NULL;

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		if (kinds[i] != NULL && first != NULL)
			refuse(reader, kinds[i], psprintf("does not go with %s", first));
		else if (kinds[i] != NULL)
			first = kinds[i];
	}
	if (arguments->terms.max_holders > 0 && !arguments->terms.shared)
		refuse(reader, "shared", "must not be false with max_holders");
}

static void
read_wish(const Reader *reader)
{
	Arguments *arguments = &reader->request->arguments;
	Terms *terms = &arguments->terms;

	terms->ttl = has(reader, FIELD_TTL)
					 ? read_seconds(reader, FIELD_TTL, MILLISECONDS(LF_MIN_TTL_MS),
									LF_MAX_DURATION_DAYS * USECS_PER_DAY)
					 : DEFAULT_TTL;
	terms->grace = has(reader, FIELD_GRACE)
					   ? read_seconds(reader, FIELD_GRACE, MILLISECONDS(LF_MIN_GRACE_MS),
									  MILLISECONDS(LF_MAX_GRACE_MS))
					   : lf_session_grace();
	arguments->wanted = read_count(reader, FIELD_COUNT, LF_MAX_ITEMS);
	terms->max_holders = read_count(reader, FIELD_MAX_HOLDERS, LF_MAX_HOLDERS);
	terms->shared = read_boolean(reader, FIELD_SHARED, terms->max_holders > 0);
	if (has(reader, FIELD_RUN))
		read_text(reader, FIELD_RUN, arguments->run, sizeof(arguments->run));
	terms->durable = read_boolean(reader, FIELD_DURABLE, true);
	arguments->keeps_place = read_boolean(reader, FIELD_QUEUE, true);
	check_kind(reader);
}

/* Even an id that is refused lets the caller find its row. */
static const char *
id_for_row(const JsonbValue *id)
{
	if (id->type == jbvString)
		return pnstrdup(id->val.string.val, id->val.string.len);
	if (id->type == jbvNumeric)
		return DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(id->val.numeric)));
	return NULL;
}

static void
check_names(int64 names)
{
	if (names > LF_MAX_ITEMS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("requests must not have more than %d names in all", LF_MAX_ITEMS),
				errhint("Spread them over several calls."));
}

static void
raise_not_objects(void)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("requests must be a JSON array of objects"),
			errhint("For example: [{\"id\": \"r1\", \"holder\": \"web-1\", \"names\": [\"a\"]}]"));
}

Requests
requests_from_json(Datum json, Operation operation)
{
	Jsonb *array = DatumGetJsonbP(json);
	Requests all = {0};
	JsonbIterator *iterator;
	JsonbValue element;
	int64 names = 0;

	if (!JB_ROOT_IS_ARRAY(array) || JB_ROOT_IS_SCALAR(array))
		raise_not_objects();
	check_names(JB_ROOT_COUNT(array));
	all.requests = palloc(JB_ROOT_COUNT(array) * sizeof(Request));
	all.ids = (const char **) palloc(JB_ROOT_COUNT(array) * sizeof(char *));

	iterator = JsonbIteratorInit(&array->root);
	(void) JsonbIteratorNext(&iterator, &element, true);
	while (JsonbIteratorNext(&iterator, &element, true) == WJB_ELEM)
	{
		Reader reader = {.request = &all.requests[all.count]};
		Terms *terms = &reader.request->arguments.terms;
		const JsonbContainer *its_names;

		CHECK_FOR_INTERRUPTS();
		if (element.type != jbvBinary || !JsonContainerIsObject(element.val.binary.data))
			raise_not_objects();
		request_begin(reader.request, operation);
		find_fields(&reader, element.val.binary.data);
		its_names = as_array(&reader.fields[FIELD_NAMES]);
		names += its_names != NULL ? JsonContainerSize(its_names) : 0;
		check_names(names);

		all.ids[all.count++] = id_for_row(&reader.fields[FIELD_ID]);
		read_text(&reader, FIELD_ID, terms->request_id, sizeof(terms->request_id));
		read_text(&reader, FIELD_HOLDER, terms->holder, sizeof(terms->holder));
		read_names(&reader);
		if (operation == OP_ACQUIRE)
			read_wish(&reader);
	}
	return all;
}
