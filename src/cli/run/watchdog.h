/* The watchdog process, and the notes that it and lockfence run exchange through two pipes. */
#ifndef LOCKFENCE_CLI_RUN_WATCHDOG_H
#define LOCKFENCE_CLI_RUN_WATCHDOG_H

#include <signal.h>

#include "cli/run/group.h"
#include "cli/run/options.h"
#include "cli/run/progress.h"

typedef enum OrderKind
{
	ORDER_START,	 /* with token, sent_at and grace */
	ORDER_EXTEND,	 /* with sent_at */
	ORDER_SIGNAL,	 /* with signal_number and was_typed */
	ORDER_EXIT_SEEN, /* answers REPORT_EXITED, behind any signal that came before it */
	ORDER_STOP
} OrderKind;

typedef struct Order
{
	OrderKind kind;
	int signal_number;
	bool was_typed;
	Millis sent_at;
	Millis grace;
	char token[24];
} Order;

typedef enum ReportKind
{
	REPORT_STARTED,		  /* value is the command's process */
	REPORT_SUSPENDED,	  /* the lease is running out, and the grace has begun */
	REPORT_NOT_SUSPENDED, /* the system refused, and REPORT_EXPIRING follows */
	REPORT_RESUMED,
	REPORT_INTERRUPTED, /* value is the signal for which a suspended command is being killed */
	REPORT_EXPIRING,	/* the lease or the grace is running out, so the command is being stopped */
	REPORT_EXITED,		/* the command has exited, and other members are left */
	REPORT_ENDED,		/* value is the exit code, and the group is gone */
	REPORT_STUCK		/* the same, but part of the group has outlived SIGKILL */
} ReportKind;

typedef struct Report
{
	ReportKind kind;
	int value;
	int fatal_signal;	  /* that killed the command, or 0 */
	bool was_stopped;	  /* the group was stopped for its lease, or on ORDER_STOP */
	GroupNames leftovers; /* what the command left running for too long, or empty */
} Report;

/* What the watchdog inherits. */
typedef struct WatchdogSetup
{
	const RunOptions *options;
	Progress *progress;
	Group group;
	sigset_t signal_mask; /* for the command */
	int orders;
	int reports;
} WatchdogSetup;

/* Runs in a child that has all signals blocked. */
extern void watchdog_main(const WatchdogSetup *setup) __attribute__((noreturn));

/* command.c: runs in the watchdog's child, and becomes the command. */
extern void command_exec(const WatchdogSetup *setup, const char *token) __attribute__((noreturn));

#endif
