/*
 * errors.c
 *		Stands in for ereport and Assert. A message is its format, unfilled, unless that is "%s".
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"

#include "test/simulator/report.h"
#include "test/simulator/standins/standins.h"

PER_PROCESS sigjmp_buf *PG_exception_stack;
PER_PROCESS ErrorContextCallback *error_context_stack;
PER_PROCESS ErrorData latest_error;

bool
errstart(int elevel, const char *domain)
{
	if (elevel < ERROR)
		return false;
	latest_error.elevel = elevel;
	latest_error.sqlerrcode = ERRCODE_INTERNAL_ERROR;
	return true;
}

bool
errstart_cold(int elevel, const char *domain)
{
	return errstart(elevel, domain);
}

int
errcode(int sqlerrcode)
{
	latest_error.sqlerrcode = sqlerrcode;
	return 0;
}

int
errmsg(const char *fmt, ...)
{
	va_list arguments;

	va_start(arguments, fmt);
	latest_error.message =
		strcmp(fmt, "%s") == 0 ? va_arg(arguments, char *) : unconstify(char *, fmt);
	va_end(arguments);
	return 0;
}

int
errmsg_internal(const char *fmt, ...)
{
	latest_error.message = unconstify(char *, fmt);
	return 0;
}

void
errfinish(const char *filename, int lineno, const char *funcname)
{
	trace("%s: %s", latest_error.elevel == ERROR ? "ERROR" : "FATAL", latest_error.message);
	check(latest_error.sqlerrcode != ERRCODE_INTERNAL_ERROR, NO_CRASH, "%s:%d: %s", filename,
		  lineno, latest_error.message);
	if (latest_error.elevel > ERROR)
		proc_exit(1);
	InterruptHoldoffCount = 0;
	pg_re_throw();
}

void
pg_re_throw(void)
{
	if (PG_exception_stack == NULL)
		proc_exit(1);
	siglongjmp(*PG_exception_stack, 1);
}

int
geterrcode(void)
{
	return latest_error.sqlerrcode;
}

char *
unpack_sql_state(int sql_state)
{
	static char code[6];

	for (int i = 0; i < 5; i++)
		code[i] = (char) PGUNSIXBIT(sql_state >> 6 * i);
	return code;
}

ErrorData *
CopyErrorData(void)
{
	return memcpy(palloc(sizeof(ErrorData)), &latest_error, sizeof(ErrorData));
}

void
FlushErrorState(void)
{
}

void
#if PG_VERSION_NUM >= 160000
ExceptionalCondition(const char *conditionName, const char *fileName, int lineNumber)
#else
ExceptionalCondition(const char *conditionName, const char *errorType, const char *fileName,
					 int lineNumber)
#endif
{
	fail(NO_CRASH, "Assert(%s) at %s:%d", conditionName, fileName, lineNumber);
}
