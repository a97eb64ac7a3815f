/* The command as lockfence run sees it: through its watchdog. */
#ifndef LOCKFENCE_CLI_RUN_JOB_H
#define LOCKFENCE_CLI_RUN_JOB_H

#include "cli/run/watchdog.h"

typedef struct Job
{
	pid_t watchdog;
	Group group;
	int reports; /* readable when job_read_report() has something */
} Job;

typedef enum ReadResult
{
	READ_NOTHING,
	READ_REPORT,
	READ_WATCHDOG_DIED /* and the group has been killed */
} ReadResult;

/* Forks the watchdog.  Call it before there is any thread, connection or signal handler. */
extern bool job_prepare(Job *job, const RunOptions *options, Progress *progress);

/* Starts the command and passes signals on to it.  False if a signal came first. */
extern bool job_start(const char *token, Millis sent_at);
extern void job_extend(Millis sent_at);
extern void job_stop(void);

extern ReadResult job_read_report(Job *job, Report *report);

/* Lets the watchdog go, and waits for it. */
extern void job_finish(Job *job);

#endif
