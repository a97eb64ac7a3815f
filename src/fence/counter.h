/*
 * counter.h
 *		Reads this database's token counter.
 */
#ifndef LOCKFENCE_COUNTER_H
#define LOCKFENCE_COUNTER_H

/* This database has issued no token above it. 0 if it has issued none. */
extern int64 lf_token_counter(void);

#endif
