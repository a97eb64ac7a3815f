/* Messages on stderr. */
#ifndef LOCKFENCE_CLI_MESSAGE_H
#define LOCKFENCE_CLI_MESSAGE_H

#include "cli/common/clock.h"
#include "cli/common/system.h"

/* Writes "lockfence: ..." as one line, control characters escaped.  Thread-safe. */
extern void message(const char *format, ...) PRINTF_LIKE(1, 2);

/* A message and a pointer to the help of a command (or NULL).  Returns EXIT_USAGE. */
extern int usage_error(const char *command, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * Reports the '?' or ':' that getopt_long() just returned, given an option
 * string that starts with ':'.  Returns EXIT_USAGE.
 */
extern int option_error(const char *command, int option, char *const *argv);

/* Reads the value that getopt_long() just found.  Returns EXIT_OK, or EXIT_USAGE after a message.
 */
extern int option_duration(const char *command, const char *option, Millis shortest,
						   Millis *duration);

#endif
