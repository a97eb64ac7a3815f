/*
 * settings.h
 *		The lockfence.* settings.
 */
#ifndef LOCKFENCE_SETTINGS_H
#define LOCKFENCE_SETTINGS_H

#include "common/setting_rules.h"

/* lockfence.timeout, in milliseconds. */
extern int lf_timeout;

extern void lf_define_settings(void);

/*
 * The values in force, which never come from the session. These read the
 * catalogs, so they need a transaction.
 */
extern int lf_min_standbys(void); /* or LF_AUTOMATIC_STANDBYS */
extern int lf_evict_after(void);  /* milliseconds, or -1 for never */
extern int lf_history_rows(void);
extern int lf_max_blocked_calls(void);

/* Raises 22023 if what has been written for lockfence.min_standbys cannot be read. */
extern void lf_require_valid_min_standbys(void);

/* lockfence.grace, in microseconds. Raises 22023 likewise. */
extern int64 lf_session_grace(void);

/* Whether lockfence.token is set, and to what. */
extern bool lf_session_token(int64 *token);

/* Sets lockfence.token, to a positive value, until the transaction ends. */
extern void lf_set_local_token(int64 token);

#endif
