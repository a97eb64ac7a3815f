/*
 * setting_rules.h
 *		The names of the lockfence.* settings, and the values that each takes.
 */
#ifndef LOCKFENCE_SETTING_RULES_H
#define LOCKFENCE_SETTING_RULES_H

#define LF_AUTOMATIC_STANDBYS (-1)
#define LF_MIN_GRACE_MS 1000
#define LF_MAX_GRACE_MS 3600000

typedef struct SettingRule
{
	const char *name;
	int min;
	int max;
	int flags;			/* GUC_UNIT_MS for a time */
	const char *wanted; /* the same, in words */
} SettingRule;

extern const SettingRule lf_min_standbys_rule;
extern const SettingRule lf_evict_after_rule;
extern const SettingRule lf_history_rows_rule;
extern const SettingRule lf_max_blocked_calls_rule;
extern const SettingRule lf_grace_rule;
extern const SettingRule lf_timeout_rule;
extern const SettingRule lf_token_rule;

/* Whether a grace is too short to have been meant. */
extern bool lf_grace_lacks_unit(int milliseconds);

/* False if the setting does not take that text. */
extern bool lf_parse_setting(const SettingRule *rule, const char *spelled, int *value);

/* The same for lockfence.token, which is 0 when empty. */
extern bool lf_parse_token(const char *spelled, int64 *token);

/* Sentences that say what to write instead. NULL if all is well, or the name is not ours. */
extern const char *lf_setting_advice(const char *name, const char *spelled);

#endif
