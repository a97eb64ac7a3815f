/*
 * setting_rules.c
 *		The names of the lockfence.* settings, and the values that each takes.
 *
 * Until a session has loaded the library, the server stores any text under any
 * such name. So we judge what it has stored, and guess what was meant.
 */
#include "postgres.h"

#include <limits.h>

#include "utils/guc.h"
#include "utils/varlena.h"

#include "common/setting_rules.h"

#define PREFIX "lockfence."

/* How many wrong letters still make a typo. A name without our prefix may be somebody else's. */
#define TYPO_DISTANCE 4
#define TYPO_DISTANCE_WITHOUT_PREFIX 2

const SettingRule lf_min_standbys_rule = {PREFIX "min_standbys", LF_AUTOMATIC_STANDBYS, 100, 0,
										  "a number from -1 to 100, in digits"};
const SettingRule lf_evict_after_rule = {PREFIX "evict_after", -1, INT_MAX, GUC_UNIT_MS,
										 "-1, or a time up to '24d', in ms, s, min, h or d"};
const SettingRule lf_history_rows_rule = {PREFIX "history_rows", 0, INT_MAX, 0,
										  "a number from 0 to 2147483647, in digits"};
const SettingRule lf_max_blocked_calls_rule = {PREFIX "max_blocked_calls", 0, INT_MAX, 0,
											   "a number from 0 to 2147483647, in digits"};
const SettingRule lf_grace_rule = {PREFIX "grace", 0, LF_MAX_GRACE_MS, GUC_UNIT_MS,
								   "0, or a time from '1s' to '1h', in ms, s, min or h"};
const SettingRule lf_timeout_rule = {PREFIX "timeout", 1, INT_MAX, GUC_UNIT_MS,
									 "a time from '1ms' to '24d', in ms, s, min, h or d"};
const SettingRule lf_token_rule = {.name = PREFIX "token", .wanted = "a positive bigint"};

static const SettingRule *const rules[] = {
	&lf_min_standbys_rule, &lf_evict_after_rule, &lf_history_rows_rule, &lf_max_blocked_calls_rule,
	&lf_grace_rule,		   &lf_timeout_rule,	 &lf_token_rule};

bool
lf_grace_lacks_unit(int milliseconds)
{
	return milliseconds > 0 && milliseconds < LF_MIN_GRACE_MS;
}

bool
lf_parse_setting(const SettingRule *rule, const char *spelled, int *value)
{
	return parse_int(spelled, value, rule->flags, NULL) && *value >= rule->min &&
		   *value <= rule->max && !(rule == &lf_grace_rule && lf_grace_lacks_unit(*value));
}

bool
lf_parse_token(const char *spelled, int64 *token)
{
	char *end;

	errno = 0;
	*token = strtoi64(spelled, &end, 10);
	return *spelled == '\0' || (errno == 0 && *end == '\0' && *token >= 1);
}

static bool
takes(const SettingRule *rule, const char *spelled)
{
	int64 token;
	int value;

	return rule == &lf_token_rule ? lf_parse_token(spelled, &token)
								  : lf_parse_setting(rule, spelled, &value);
}

/* Reads '5m' or '5 Minutes' as '5min', and a bare number as seconds. NULL if it has no guess. */
static const char *
respell_time(const char *spelled)
{
	static const char *const units[][2] = {{"ms", "ms"}, {"mil", "ms"}, {"mo", NULL},
										   {"m", "min"}, {"s", "s"},	{"h", "h"}};
	int digits = (int) strspn(spelled, "0123456789.");
	const char *unit = spelled + digits + strspn(spelled + digits, " ");

	if (*unit == '\0')
		unit = "s";
	if (strpbrk(unit, "0123456789") != NULL)
		return NULL;
	for (size_t i = 0; i < lengthof(units); i++)
	{
		if (pg_strncasecmp(unit, units[i][0], strlen(units[i][0])) == 0)
			return units[i][1] != NULL ? psprintf("%.*s%s", digits, spelled, units[i][1]) : NULL;
	}
	return NULL;
}

static const char *
advise_on_value(const SettingRule *rule, const char *spelled)
{
	const char *guess = rule->flags & GUC_UNIT_MS ? respell_time(spelled) : NULL;

	if (guess != NULL && takes(rule, guess))
		return psprintf("It takes %s. Did you mean '%s'?", rule->wanted, guess);
	return psprintf("It takes %s.", rule->wanted);
}

static const char *
advise_on_name(const char *name)
{
	bool has_prefix = pg_strncasecmp(name, PREFIX, strlen(PREFIX)) == 0;
	int allowed = has_prefix ? TYPO_DISTANCE : TYPO_DISTANCE_WITHOUT_PREFIX;
	const char *nearest = NULL;

	for (size_t i = 0; i < lengthof(rules); i++)
	{
		int distance = varstr_levenshtein(name, (int) strlen(name), rules[i]->name,
										  (int) strlen(rules[i]->name), 1, 1, 1, true);

		if (distance <= allowed)
		{
			nearest = rules[i]->name;
			allowed = distance - 1;
		}
	}
	if (nearest != NULL)
		return psprintf("There is no such setting. Did you mean %s?", nearest);
	return has_prefix ? "There is no such setting." : NULL;
}

const char *
lf_setting_advice(const char *name, const char *spelled)
{
	for (size_t i = 0; i < lengthof(rules); i++)
	{
		if (pg_strcasecmp(name, rules[i]->name) == 0)
			return takes(rules[i], spelled) ? NULL : advise_on_value(rules[i], spelled);
	}
	return advise_on_name(name);
}
