/* The signals that lockfence run receives: they end a wait, or go to the command. */
#ifndef LOCKFENCE_CLI_RUN_SIGNALS_H
#define LOCKFENCE_CLI_RUN_SIGNALS_H

#include <stdbool.h>

#include "cli/common/clock.h"

/* Called in the signal handler. */
typedef void (*SignalRelay)(int signal_number, bool was_typed);

extern bool signals_catch(void);

/* In a child: puts back the actions that the program was started with, for a command to inherit. */
extern void signals_restore(void);

/* The last signal that would have ended the program, or 0. */
extern int signals_caught(void);

/* Whether a command takes this signal as a request to stop.  SIGUSR1, for one, need not be. */
extern bool signal_means_stop(int signal_number);

/* The first such signal that has come, or 0. */
extern int signals_stop_request(void);

/* Whether the last signal is the terminal's Ctrl-C. */
extern bool signals_interrupt_was_typed(void);

/* Readable once there is one. */
extern int signals_fd(void);
extern void signals_forget(void);

/* Returns false if a signal cut the sleep short. */
extern bool signals_sleep(Millis duration);

/*
 * Calls start(), and from then on hands every signal to relay, those of job
 * control too.  Does neither, and returns false, if a signal came first.
 */
extern bool signals_relay_after(void (*start)(const void *), const void *argument,
								SignalRelay relay);

/* Undoes that, and forgets the signals that went to the command, unless one told it to stop. */
extern void signals_end_relay(void);

/* Whether this process has been continued since the last call. */
extern bool signals_was_continued(void);

/* Suffers a signal's default action. */
extern void signals_suffer(int signal_number);

#endif
