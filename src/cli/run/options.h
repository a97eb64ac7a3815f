/* The arguments of lockfence run. */
#ifndef LOCKFENCE_CLI_RUN_OPTIONS_H
#define LOCKFENCE_CLI_RUN_OPTIONS_H

#include <stdbool.h>

#include "cli/common/clock.h"

typedef struct RunOptions
{
	const char *conninfo;
	const char *name;
	const char *holder; /* NULL for the default */
	char **command;
	Millis ttl;
	Millis wait;			 /* NEVER queues without limit */
	Millis min_hold;		 /* 0 for none */
	Millis progress_timeout; /* 0 for none */
	int busy_code;
	bool pgoptions;
	bool help_only;
} RunOptions;

/* Returns EXIT_OK, or EXIT_USAGE after a message. */
extern int run_options_read(int argc, char **argv, RunOptions *options);

#endif
