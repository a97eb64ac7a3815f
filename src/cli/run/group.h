/* The command and the processes that it starts, as one thing to signal, suspend and kill. */
#ifndef LOCKFENCE_CLI_RUN_GROUP_H
#define LOCKFENCE_CLI_RUN_GROUP_H

#include <stdbool.h>
#include <sys/types.h>

#include "cli/run/procfs.h"

/* There is no event for a group becoming empty. */
#define GROUP_POLL 10

/* What outlives SIGKILL this long is another user's, or stuck in the kernel. */
#define DYING_TIME 10000

typedef enum GroupKind
{
	GROUP_OWN,	   /* no terminal: a process group of its own */
	GROUP_SHARED,  /* at a terminal: part of the process group of lockfence run */
	GROUP_DETACHED /* at a terminal, without Linux's /proc: a session of its own */
} GroupKind;

typedef struct Group
{
	GroupKind kind;
	bool is_tree;		/* its members can be found by their descent from root */
	pid_t root;			/* the watchdog, or lockfence run once the watchdog is dead */
	PidList bystanders; /* children of root that are no members */
	pid_t home;			/* the process group of lockfence run */
	pid_t home_session;
	bool is_home_led_by_run;
	pid_t command;		 /* 0 until it has started */
	pid_t process_group; /* the command's number, or 0 once a stranger could have that */
	bool command_is_reaped;
	bool spares_daemons;  /* a process in a session of its own is no longer a member */
	int tripwire[2];	  /* kills the process group that the command leads, if there is one */
	int home_tripwire[2]; /* kills what it can of a shared group */
} Group;

typedef struct GroupNames
{
	char text[256];
} GroupNames;

/* In lockfence run, before it forks the watchdog and after. */
extern bool group_prepare(Group *group);
extern void group_set_up_run(Group *group, pid_t watchdog);

/* In the watchdog, at its start. */
extern void group_set_up_watchdog(Group *group);

/* In the watchdog and in its child, once that is forked and before it runs the command. */
extern void group_adopt(Group *group, pid_t command);
extern void group_enter(const Group *group);

/* In the watchdog, after it has reaped children. */
extern void group_forget_empty_process_group(Group *group);

/* A signal that was typed goes only to those whom the terminal has not sent it. */
extern void group_signal(const Group *group, int signal_number, bool was_typed);

/* Repeat it until the group is empty: a fork may have been under way. */
extern void group_kill(const Group *group);

/* Only the group's root may ask.  Zombies count, so reap first. */
extern bool group_is_empty(const Group *group);

/* The first few members, for a message. */
extern GroupNames group_names(const Group *group);

/*
 * False if the system does not allow it.  Repeat it from time to time: a fork
 * may have been under way, or someone else may have sent SIGCONT.
 */
extern bool group_suspend(const Group *group);

/* Suspends it with SIGSTOP alone, which any process may do and undo. */
extern void group_pause(const Group *group);
extern void group_resume(const Group *group);

/* Call it once the group is dealt with, or this process's exit may kill bystanders. */
extern void group_disarm(const Group *group);

/* In lockfence run, before the watchdog exits.  Nobody would reap them during a later try. */
extern void group_disown_daemons(void);

/* In lockfence run, once the watchdog is gone. */
extern void group_free(Group *group);

#endif
