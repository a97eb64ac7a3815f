/* The command as lockfence run sees it: through its watchdog. */
#ifndef LOCKFENCE_CLI_RUN_JOB_H
#define LOCKFENCE_CLI_RUN_JOB_H

#include "cli/run/watchdog.h"

typedef struct Job
{
	Group group;
	int reports; /* readable when job_read_report() has something */
	Millis ttl;
	Millis sent_at;		  /* the start of the lease that the watchdog was last told of */
	Millis kill_at;		  /* NEVER until job_stop() */
	bool is_suspended;	  /* by the watchdog */
	bool has_exited;	  /* the command has, and other members are left */
	bool was_paused_here; /* job_back_up_watchdog() has had to suspend the group */
	bool was_killed_here;
} Job;

typedef enum ReadResult
{
	READ_NOTHING,
	READ_REPORT,
	READ_WATCHDOG_DIED /* and the group has been killed */
} ReadResult;

/* Forks the watchdog.  Call it while no thread is at work and there is no connection. */
extern bool job_prepare(Job *job, const RunOptions *options, Progress *progress);

/* Starts the command and passes signals on to it.  False if a signal came first. */
extern bool job_start(Job *job, const char *token, Millis sent_at, Millis grace);
extern void job_extend(Job *job, Millis sent_at);
extern void job_stop(Job *job);

/* Does what the watchdog should have done by now, if it has not.  Returns when to call it again. */
extern Millis job_back_up_watchdog(Job *job);

extern ReadResult job_read_report(Job *job, Report *report);

/* Lets the watchdog go, and waits for it. */
extern void job_finish(Job *job);

#endif
