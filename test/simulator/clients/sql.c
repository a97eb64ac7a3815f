/*
 * sql.c
 *		Calls the product's SQL functions as the executor would.
 */
#include "postgres.h"

#include <math.h>

#include "fmgr.h"
#include "nodes/execnodes.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "test/simulator/report.h"
#include "test/simulator/standins/standins.h"
#include "test/simulator/world/random.h"
#include "test/simulator/clients/clients.h"

#define MAX_ARGUMENTS 8

typedef Datum SqlFunction(PG_FUNCTION_ARGS);

extern SqlFunction lockfence_acquire, lockfence_try_acquire, lockfence_wait_for,
	lockfence_acquire_all, lockfence_try_acquire_all, lockfence_wait_for_all,
	lockfence_acquire_shared, lockfence_try_acquire_shared, lockfence_wait_for_shared,
	lockfence_acquire_any, lockfence_acquire_once, lockfence_renew, lockfence_renew_all,
	lockfence_release, lockfence_release_all, lockfence_force_release, lockfence_is_held,
	lockfence_watch, lockfence_advance_tokens, lockfence_ping, lockfence_complete, lockfence_finish,
	lockfence_fail, lockfence_enqueue, lockfence_withdraw;

typedef enum Manner
{
	MANNER_RAISE,
	MANNER_TRY,
	MANNER_CALL
} Manner;

static PER_PROCESS FunctionCallInfo arguments;

/* With sprintf, this would take a fiftieth of a run. */
char *
spell(char *buffer, char letter, int number)
{
	char *digits = buffer;
	char *end;

	*digits++ = letter;
	if (number < 0)
		*digits++ = '-';
	end = digits + 1;
	for (int rest = abs(number); rest >= 10; rest /= 10)
		end++;
	*end = '\0';
	for (int rest = abs(number); end > digits; rest /= 10)
		*--end = (char) ('0' + rest % 10);
	return buffer;
}

const char *
lock_name(int name)
{
	static char names[MAX_NAMES][8];

	return names[name][0] != '\0' ? names[name] : spell(names[name], 'n', name);
}

static void
begin_arguments(void)
{
	arguments = palloc0(SizeForFunctionCallInfo(MAX_ARGUMENTS));
}

static void
add(Datum value, bool is_given)
{
	arguments->args[arguments->nargs++] = (NullableDatum){.value = value, .isnull = !is_given};
}

static void
add_label(char letter, int number, bool is_given)
{
	char buffer[16];

	add(CStringGetTextDatum(spell(buffer, letter, number)), is_given);
}

static void
add_interval(int64 duration, bool is_given)
{
	Interval *span = palloc0(sizeof(Interval));

	span->time = duration;
	add(IntervalPGetDatum(span), is_given);
}

static bool
takes_array(const SqlCall *call)
{
	return call->form == FORM_ALL || call->form == FORM_ANY;
}

static void
add_names(const SqlCall *call)
{
	ArrayType *array = make_array(call->count + call->padding);
	Datum *names = (Datum *) ARR_DATA_PTR(array);

	for (int i = 0; i < call->count; i++)
		names[i] = CStringGetTextDatum(lock_name(call->names[i]));
	for (int i = 0; i < call->padding; i++)
	{
		char buffer[16];

		names[call->count + i] = CStringGetTextDatum(spell(buffer, 'n', padding_name(call, i)));
	}
	add(takes_array(call) ? PointerGetDatum(array) : names[0], true);
}

static void
add_token(const SqlCall *call)
{
	ArrayType *array = make_array(1);

	*(int64 *) ARR_DATA_PTR(array) = call->token;
	add(takes_array(call) ? PointerGetDatum(array) : Int64GetDatum(call->token), call->token != 0);
}

/* Leaves any rows in result_set. */
static Datum
invoke(SqlFunction *function, int columns)
{
	static ReturnSetInfo unused;

	result_set->columns = columns;
	result_set->count = 0;
	arguments->resultinfo = (fmNodePtr) &unused;
	return function(arguments);
}

static Answer
take_token(SqlCall *call, Datum token, bool is_null)
{
	if (is_null)
		return ANSWER_NO;
	call->returned = DatumGetInt64(token);
	memset(call->succeeded, true, call->count);
	return ANSWER_YES;
}

static char *
string_in(Datum value)
{
	return text_to_cstring((text *) DatumGetPointer(value));
}

static void
note_granted(SqlCall *call, Datum name)
{
	const uint8 *asked = memchr(call->names, number_in(string_in(name)), call->count);

	check(asked != NULL, ONE_HOLDER, "%s gets another lock", describe_call(call));
	call->succeeded[asked - call->names] = true;
}

static Answer
acquire_any(SqlCall *call)
{
	(void) invoke(lockfence_acquire_any, 2);
	for (const ResultRow *row = result_set->rows; row < result_set->rows + result_set->count; row++)
	{
		call->returned = DatumGetInt64(row->values[1]);
		note_granted(call, row->values[0]);
	}
	return result_set->count > 0 ? ANSWER_YES : ANSWER_NO;
}

static Answer
acquire_once(SqlCall *call)
{
	const ResultRow *row = &result_set->rows[0];

	(void) invoke(lockfence_acquire_once, 2);
	if (strcmp(string_in(row->values[0]), "done") == 0)
		return ANSWER_DONE;
	return take_token(call, row->values[1], row->nulls[1]);
}

static Answer
acquire(SqlCall *call)
{
	static SqlFunction *const functions[FORM_COUNT][3] = {
		[FORM_ONE] = {lockfence_acquire, lockfence_try_acquire, lockfence_wait_for},
		[FORM_ALL] = {lockfence_acquire_all, lockfence_try_acquire_all, lockfence_wait_for_all},
		[FORM_SHARED] = {lockfence_acquire_shared, lockfence_try_acquire_shared,
						 lockfence_wait_for_shared}};
	Manner manner = call->wait == NO_LIMIT ? MANNER_CALL : below(call->durable ? 3 : 2);
	Datum token;

	if (call->form == FORM_ONCE)
		add_label('r', call->run, true);
	add_label('a', call->attempt->number, true);
	if (call->form == FORM_ANY)
		add(Int32GetDatum(call->limit), true);
	add_interval(call->ttl, true);
	add_interval(call->wait, call->wait != NO_LIMIT);
	add_label('i', id_of(call->attempt), call->attempt->has_id);
	add(BoolGetDatum(call->ephemeral), true);
	if (call->form == FORM_SHARED)
		add(Int32GetDatum(call->limit), call->limit != 0);
	else
		add(BoolGetDatum(call->durable), true);
	session_grace = call->grace;

	if (call->form == FORM_ANY)
		return acquire_any(call);
	if (call->form == FORM_ONCE)
		return acquire_once(call);
	token = invoke(functions[call->form][manner], 1);
	return take_token(call, manner == MANNER_CALL ? result_set->rows[0].values[0] : token,
					  arguments->isnull);
}

static Answer
ask_of_each(SqlCall *call, SqlFunction *for_one, SqlFunction *for_all)
{
	Datum value = invoke(takes_array(call) ? for_all : for_one, 2);
	Answer answer = ANSWER_NO;

	for (int i = 0; i < call->count; i++)
	{
		call->succeeded[i] =
			DatumGetBool(takes_array(call) ? result_set->rows[i].values[1] : value);
		if (call->succeeded[i])
			answer = ANSWER_YES;
	}
	return answer;
}

Answer
sql_call(SqlCall *call)
{
	begin_arguments();
	if (call->count > 0)
		add_names(call);
	if (call->verb == VERB_COMPLETE || call->verb == VERB_FINISH || call->is_failure)
		add_label('r', call->run, true);
	if (call->verb != VERB_ACQUIRE)
		add_token(call);

	switch (call->verb)
	{
		case VERB_ACQUIRE:
			return acquire(call);
		case VERB_RENEW:
			add_interval(call->ttl, call->ttl != 0);
			return ask_of_each(call, lockfence_renew, lockfence_renew_all);
		case VERB_RELEASE:
			if (call->is_failure)
				add_label('d', 0, one_in(2));
			add_interval(call->min_hold, call->min_hold != 0);
			return ask_of_each(call, call->is_failure ? lockfence_fail : lockfence_release,
							   lockfence_release_all);
		case VERB_FORCE:
			return ask_of_each(call, lockfence_force_release, lockfence_force_release);
		case VERB_IS_HELD:
			return ask_of_each(call, lockfence_is_held, lockfence_is_held);
		case VERB_WATCH:
			add_interval(call->wait, true);
			(void) invoke(lockfence_watch, 2);
			return take_token(call, result_set->rows[0].values[0], result_set->rows[0].nulls[0]);
		case VERB_ADVANCE:
			call->returned = DatumGetInt64(invoke(lockfence_advance_tokens, 1));
			break;
		case VERB_PING:
			(void) invoke(lockfence_ping, 1);
			break;
		case VERB_COMPLETE:
			add_interval(USECS_PER_DAY, true);
			(void) invoke(lockfence_complete, 1);
			break;
		case VERB_FINISH:
			return ask_of_each(call, lockfence_finish, lockfence_finish);
		case VERB_WITHDRAW:
			pg_unreachable();
	}
	return ANSWER_YES;
}

/* The columns are id, state, token, names, place, retry_in, sqlstate and detail. */
static void
read_enqueue_row(SqlCall *call, const ResultRow *row)
{
	static const char *const states[] = {[ANSWER_YES] = "granted",
										 [ANSWER_NO] = "held",
										 [ANSWER_DONE] = "done",
										 [ANSWER_WAITING] = "waiting",
										 [ANSWER_REFUSED] = "refused"};

	for (call->answer = ANSWER_YES; strcmp(states[call->answer], string_in(row->values[1])) != 0;)
		check(++call->answer < lengthof(states), NO_CRASH, "enqueue returns an unknown state");
	if (call->answer == ANSWER_YES)
	{
		ArrayType *names = (ArrayType *) DatumGetPointer(row->values[3]);

		call->returned = DatumGetInt64(row->values[2]);
		for (int i = 0; i < ARR_DIMS(names)[0]; i++)
			note_granted(call, ((Datum *) ARR_DATA_PTR(names))[i]);
	}
	else if (call->answer == ANSWER_WAITING)
	{
		call->reported_place = DatumGetInt32(row->values[4]);
		call->retry_in = DatumGetFloat8(row->values[5]);
	}
	else if (call->answer == ANSWER_REFUSED)
	{
		const char *code = string_in(row->values[6]);

		trace("%s", string_in(row->values[7]));
		call->sqlstate = MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
	}
}

static void
read_withdraw_row(SqlCall *call, const ResultRow *row)
{
	call->answer = DatumGetBool(row->values[1]) ? ANSWER_YES : ANSWER_NO;
	call->returned = row->nulls[2] ? 0 : DatumGetInt64(row->values[2]);
}

void
sql_visit(const Visit *visit)
{
	bool enqueues = is_enqueue(visit->first);
	const ResultRow *row = result_set->rows;

	begin_arguments();
	add(PointerGetDatum(visit), true);
	add_interval(visit->wait, enqueues);
	(void) invoke(enqueues ? lockfence_enqueue : lockfence_withdraw, enqueues ? MAX_COLUMNS : 3);
	foreach_request(call, visit->first)
	{
		check(row < result_set->rows + result_set->count &&
				  number_in(string_in(row->values[0])) == id_of(call->attempt),
			  NO_CRASH, "%s does not get its row", describe_call(call));
		if (enqueues)
			read_enqueue_row(call, row++);
		else
			read_withdraw_row(call, row++);
	}
}

const char *
describe_call(const SqlCall *call)
{
	static const char *const verbs[] = {"acquire",	"renew",	"release",		  "force_release",
										"is_held",	"watch",	"advance_tokens", "ping",
										"withdraw", "complete", "finish"};
	static const char *const forms[] = {"", "_all", "_any", "_shared", "_once"};
	static char words[200];
	int64 wait = call->visit != NULL ? call->visit->wait : call->wait;
	char *end = words + sprintf(words, "%s%s",
								is_enqueue(call)   ? "enqueue"
								: call->is_failure ? "fail"
												   : verbs[call->verb],
								forms[call->form]);

	for (int i = Max(0, call->count - BUSY_NAMES); i < call->count; i++)
		end += sprintf(end, " %s", lock_name(call->names[i]));
	if (call->count + call->padding > BUSY_NAMES)
		end += sprintf(end, " (%d names)", call->count + call->padding);
	if (call->attempt != NULL)
		end += sprintf(end, " as a%d%s%s%s", call->attempt->number,
					   call->attempt->has_id ? "" : " without id",
					   call->ephemeral ? " ephemeral" : "", call->durable ? "" : " not durable");
	if (call->form == FORM_ONCE)
		end += sprintf(end, " run=%d", call->run);
	if (call->token != 0)
		end += sprintf(end, " token=%lld", (long long) call->token);
	if (call->limit != 0)
		end += sprintf(end, " limit=%d", call->limit);
	if (call->ttl != 0)
		end += sprintf(end, " ttl=%.3f", (double) call->ttl / USECS_PER_SEC);
	if (call->is_last_try)
		end += sprintf(end, " queue=false");
	if (wait != 0)
		sprintf(end, " wait=%.3f", wait == NO_LIMIT ? INFINITY : (double) wait / USECS_PER_SEC);
	return words;
}
