/* The watchdog process, and the notes that it and lockfence run exchange through two pipes. */
#ifndef LOCKFENCE_CLI_RUN_WATCHDOG_H
#define LOCKFENCE_CLI_RUN_WATCHDOG_H

#include <signal.h>

#include "cli/run/options.h"
#include "cli/run/progress.h"
#include "cli/run/terminal.h"

typedef enum OrderKind
{
	ORDER_START,  /* with token and sent_at */
	ORDER_EXTEND, /* with sent_at */
	ORDER_SIGNAL, /* with signal_number */
	ORDER_STOP
} OrderKind;

typedef struct Order
{
	OrderKind kind;
	int signal_number;
	Millis sent_at;
	char token[24];
} Order;

typedef enum ReportKind
{
	REPORT_STARTED,	  /* value is the process group */
	REPORT_SUSPENDED, /* value is the signal */
	REPORT_EXPIRING,  /* the lease is running out, so the command is being stopped */
	REPORT_ENDED,	  /* value is the exit code, and the group is gone */
	REPORT_STUCK	  /* the same, but part of the group has outlived SIGKILL */
} ReportKind;

typedef struct Report
{
	ReportKind kind;
	int value;
	bool was_stopped;  /* it ended after the watchdog told it to */
	bool by_signal;	   /* a signal ended it */
	bool had_terminal; /* so what was typed reached it alone */
} Report;

/* What the watchdog inherits. */
typedef struct WatchdogSetup
{
	const RunOptions *options;
	Progress *progress;
	Terminal terminal;
	sigset_t signal_mask; /* for the command */
	int orders;
	int reports;
	int tripwire[2];
} WatchdogSetup;

/* Runs in a child that has all signals blocked. */
extern void watchdog_main(const WatchdogSetup *setup) __attribute__((noreturn));

/* run_command.c: runs in the watchdog's child, and becomes the command. */
extern void command_exec(const WatchdogSetup *setup, const char *token) __attribute__((noreturn));

#endif
