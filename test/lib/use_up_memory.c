/* A library that takes all the server's spare shared memory when it is loaded. */
#include "postgres.h"

#include "fmgr.h"
#include "storage/shmem.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void); /* NOLINT(readability-redundant-declaration): 15 lacks it */

void
_PG_init(void)
{
	while (ShmemAllocNoError(1) != NULL)
		continue;
}
