/*
 * admit.h
 *		Lets a token through a fence, or refuses it.
 */
#ifndef LOCKFENCE_ADMIT_H
#define LOCKFENCE_ADMIT_H

#include "fence/definition.h"

/*
 * Raises LF001 unless the token may write under that key, which is NULL for a
 * whole-table fence. No higher token then commits there before this transaction.
 */
extern void lf_admit(Fence *fence, const char *key, int64 token);

/* To be called whenever this transaction changes marks by other means. */
extern void lf_forget_admissions(void);

extern void lf_check_token(int64 token);

#endif
