/*
 * attempts.h
 *		The table of attempts at a run that have ended.
 */
#ifndef LOCKFENCE_ATTEMPTS_H
#define LOCKFENCE_ATTEMPTS_H

#include "lock/model/history.h"

#define ATTEMPTS_KEPT 100000
#define LF_MAX_DETAIL_BYTES 1024

extern JournalTable attempts_table;

/* The grant must still have its run. */
extern void attempts_append(Journal *attempts, const Grant *grant, const Ending *ending);

#endif
