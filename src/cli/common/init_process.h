/* The duties of pid 1, which the program has in a container. */
#ifndef LOCKFENCE_CLI_INIT_PROCESS_H
#define LOCKFENCE_CLI_INIT_PROCESS_H

/* In pid 1, returns only in a child, whose exit code the parent takes.  Elsewhere does nothing. */
extern void init_process_split_off(void);

#endif
