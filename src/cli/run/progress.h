/* The file that a command touches to show that it is not stuck. */
#ifndef LOCKFENCE_CLI_RUN_PROGRESS_H
#define LOCKFENCE_CLI_RUN_PROGRESS_H

#include <stdbool.h>
#include <sys/stat.h>

#include "cli/common/clock.h"

typedef struct Progress
{
	char *directory; /* NULL if progress is not asked for */
	char *path;
	Millis timeout;
	Millis changed_at;
	struct stat seen;
} Progress;

/* A timeout of 0 asks for no progress.  Returns false after a message. */
extern bool progress_create(Progress *progress, Millis timeout);
extern void progress_remove(Progress *progress);

/* Gives the command a whole timeout from now. */
extern void progress_restart(Progress *progress);
extern bool progress_has_stalled(Progress *progress);
extern Millis progress_next_check(const Progress *progress);

#endif
