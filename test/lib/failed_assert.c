/*
 * failed_assert.c
 *		Reports a failed Assert in a property test, which has no server to do that.
 */
#include "postgres.h"

#undef fprintf

void
#if PG_VERSION_NUM >= 160000
ExceptionalCondition(const char *conditionName, const char *fileName, int lineNumber)
#else
ExceptionalCondition(const char *conditionName, const char *errorType, const char *fileName,
					 int lineNumber)
#endif
{
	(void) fprintf(stderr, "failed Assert(\"%s\") at %s:%d\n", conditionName, fileName, lineNumber);
	abort();
}
