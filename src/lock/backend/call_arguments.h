/*
 * call_arguments.h
 *		Turns the arguments of a SQL function into a call.
 */
#ifndef LOCKFENCE_CALL_ARGUMENTS_H
#define LOCKFENCE_CALL_ARGUMENTS_H

#include "fmgr.h"

#include "lock/backend/call.h"

/* A call of the present role and session, with no item. */
extern void call_begin(Call *call, Operation operation);

/* The first argument is a lock's name, and with the second form, the next is its token. */
extern void call_read_name(Call *call, FunctionCallInfo fcinfo);
extern void call_read_name_and_token(Call *call, FunctionCallInfo fcinfo);

/* The same for arrays. Repeats are left out, and there may be no item at all. */
extern void call_read_names(Call *call, FunctionCallInfo fcinfo);
extern void call_read_names_and_tokens(Call *call, FunctionCallInfo fcinfo);

#endif
