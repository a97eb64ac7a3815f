/* The arguments of lockfence run. */
#ifndef LOCKFENCE_CLI_RUN_OPTIONS_H
#define LOCKFENCE_CLI_RUN_OPTIONS_H

#include <stdbool.h>

#include "cli/common/clock.h"
#include "cli/run/period.h"

#define NOT_GIVEN (-1)
#define LONGEST_GRACE 3600000

typedef struct RunOptions
{
	const char *conninfo;
	const char **names; /* NAME, and then each --also */
	int name_count;
	const char *run;	  /* the key of --once or --once-per, or NULL */
	const Period *period; /* of --once-per, or NULL */
	int day_start;		  /* --at, in minutes after midnight, or NOT_GIVEN */
	PeriodKey period_key;
	const char *holder;
	char default_holder[256];
	char **command;
	Millis ttl;
	Millis grace;			 /* NOT_GIVEN leaves it to the role or the database */
	Millis wait;			 /* NEVER queues without limit */
	Millis min_hold;		 /* 0 for none */
	Millis progress_timeout; /* 0 for none */
	Millis max_time;		 /* NEVER for no limit */
	Millis retry_delay;
	int retries;
	int busy_code;
	int max_holders; /* 0 for no limit */
	bool shared;
	bool exclusive; /* asked for in so many words */
	bool pgoptions;
	bool verbose;
	bool help_only;
} RunOptions;

/* Returns EXIT_OK, or EXIT_USAGE after a message.  Either way the caller frees names. */
extern int run_options_read(int argc, char **argv, RunOptions *options);

#endif
