/*
 * launch.h
 *		Starting the keeper.
 */
#ifndef LOCKFENCE_LAUNCH_H
#define LOCKFENCE_LAUNCH_H

#include "postmaster/bgworker.h"

#include "lock/ipc/mailbox.h"

/* Starts one, unless it runs or someone else is starting it. Does not wait. */
extern void launch_keeper(Mailbox *mailbox, TimestampTz now);

/* The same, whoever else may be starting one. False if no slot is free. */
extern bool launch_keeper_now(const Mailbox *mailbox);

/* Starts a worker that finds the install in bgw_extra. False if no slot is free. */
extern bool launch_worker(LfInstall install, const char *type, const char *function, Datum argument,
						  BackgroundWorkerHandle **handle);

/* For such a worker. */
extern LfInstall worker_install(void);
extern void worker_connect(void);

/* Lets the owner end this worker, as DROP DATABASE ... WITH (FORCE) must. Needs a transaction. */
extern void worker_belong_to_database_owner(void);

/* This database's keeper, or 0. */
extern int lf_keeper_pid(void);

#endif
