/*
 * The program's own exit codes.  The numbers are those of sysexits.h and of
 * the shell, which a command run under a lock is unlikely to use itself.
 */
#ifndef LOCKFENCE_CLI_EXIT_CODE_H
#define LOCKFENCE_CLI_EXIT_CODE_H

typedef enum ExitCode
{
	EXIT_OK = 0,
	EXIT_NEGATIVE = 1, /* the answer is no: unhealthy, or nothing to release */
	EXIT_USAGE = 64,
	EXIT_NO_DATABASE = 69,
	EXIT_SYSTEM = 71, /* no memory, process, file or port to be had */
	EXIT_OUTPUT = 74,
	EXIT_NOT_RECORDED = 74, /* the command succeeded, but its run is not recorded */
	EXIT_BUSY = 75,
	EXIT_LOCK_LOST = 76,
	EXIT_OUT_OF_TIME = 124, /* as from timeout(1) */
	EXIT_NOT_EXECUTABLE = 126,
	EXIT_NOT_FOUND = 127,
	EXIT_SIGNAL_BASE = 128
} ExitCode;

#endif
