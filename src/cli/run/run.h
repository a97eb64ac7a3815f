/* "lockfence run": a command under a lock. */
#ifndef LOCKFENCE_CLI_RUN_H
#define LOCKFENCE_CLI_RUN_H

/* argv[0] is "run".  Returns the exit code. */
extern int run_main(int argc, char **argv);

#endif
