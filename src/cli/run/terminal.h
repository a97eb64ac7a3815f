/* Lending the controlling terminal to the command's process group. */
#ifndef LOCKFENCE_CLI_RUN_TERMINAL_H
#define LOCKFENCE_CLI_RUN_TERMINAL_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct Terminal
{
	int fd;		 /* -1 if there is none */
	pid_t home;	 /* the group of lockfence run, which its shell knows */
	bool wanted; /* the command gets it whenever home has it */
} Terminal;

extern Terminal terminal_open(void);
extern void terminal_close(Terminal *terminal);

/* These return whether the terminal changed hands.  SIGTTOU must be blocked. */
extern bool terminal_lend(const Terminal *terminal, pid_t group);
extern bool terminal_take_back(const Terminal *terminal, pid_t group);

#endif
