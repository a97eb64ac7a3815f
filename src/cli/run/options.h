/* The arguments of lockfence run. */
#ifndef LOCKFENCE_CLI_RUN_OPTIONS_H
#define LOCKFENCE_CLI_RUN_OPTIONS_H

#include <stdbool.h>

#include "cli/common/clock.h"
#include "cli/run/period.h"

typedef struct RunOptions
{
	const char *conninfo;
	const char **names; /* NAME, and then each --also */
	int name_count;
	const char *run; /* the key of --once or --once-per, or NULL */
	PeriodKey period_key;
	const char *holder; /* NULL for the default */
	char **command;
	Millis ttl;
	Millis grace;			 /* 0 for none */
	Millis wait;			 /* NEVER queues without limit */
	Millis min_hold;		 /* 0 for none */
	Millis progress_timeout; /* 0 for none */
	int busy_code;
	int max_holders; /* 0 for no limit */
	bool shared;
	bool exclusive; /* asked for in so many words */
	bool pgoptions;
	bool help_only;
} RunOptions;

/* Returns EXIT_OK, or EXIT_USAGE after a message.  Either way the caller frees names. */
extern int run_options_read(int argc, char **argv, RunOptions *options);

/* One of the given options that a 1.0.0 server cannot serve, or NULL. */
extern const char *run_options_needing_1_1(const RunOptions *options);

#endif
