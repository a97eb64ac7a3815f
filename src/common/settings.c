/*
 * settings.c
 *		The lockfence.* settings.
 *
 * The library is loaded late, so until then any user can give a superuser's
 * setting a value, through PGOPTIONS for one. The server rejects that value at
 * load, but by then it has displaced the administrator's. So the session's
 * value of such a setting is believed only when it came straight from the
 * server's configuration; otherwise it is looked up at the source.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/monotonic.h"
#include "common/setting_faults.h"
#include "common/settings.h"

#define RECHECK_INTERVAL MILLISECONDS(500)
#define STAND_IN_GRACE 1
#define GRACE_DETAIL "A grace is 0, or at least one second."
#define GRACE_HINT "A bare number is milliseconds. Give a unit, as in '5min'."

typedef struct AdminSetting
{
	const SettingRule *rule;
	int default_value;

	int session_value;
	bool session_has_server_value;
	int in_force;
	bool is_known;
	bool is_valid; /* what has been written for it */
	int64 recheck_at;
} AdminSetting;

int lf_timeout = 5000;

static bool settings_are_defined;

static int grace;
static GucSource grace_source;
static const char *unreadable_grace; /* the text for which STAND_IN_GRACE stands */
static int64 grace_recheck_at;

static AdminSetting min_standbys = {.rule = &lf_min_standbys_rule,
									.default_value = LF_AUTOMATIC_STANDBYS,
									.session_value = LF_AUTOMATIC_STANDBYS};
static AdminSetting evict_after = {
	.rule = &lf_evict_after_rule, .default_value = 1000, .session_value = 1000};
static AdminSetting history_rows = {
	.rule = &lf_history_rows_rule, .default_value = 100000, .session_value = 100000};
static AdminSetting max_blocked_calls = {
	.rule = &lf_max_blocked_calls_rule, .default_value = 8, .session_value = 8};
static char *token_text;
static int64 session_token; /* 0 when unset */

/* Hands a value from a check hook to its assign hook. */
static bool
pass_on(void **extra, int64 value)
{
	int64 *copy = compat_guc_malloc(sizeof(int64));

	if (copy == NULL)
		return false;
	*copy = value;
	*extra = copy;
	return true;
}

static bool
/* NOLINTNEXTLINE(readability-non-const-parameter): the hook's type */
note_source(int *value, void **extra, GucSource source)
{
	return pass_on(extra, source == PGC_S_FILE || source == PGC_S_ARGV);
}

static void
note_assignment(AdminSetting *setting, const void *extra)
{
	setting->session_has_server_value = *(const int64 *) extra != 0;
	setting->recheck_at = 0;
}

static void
assign_min_standbys(int value, void *extra)
{
	note_assignment(&min_standbys, extra);
}

static void
assign_evict_after(int value, void *extra)
{
	note_assignment(&evict_after, extra);
}

static void
assign_history_rows(int value, void *extra)
{
	note_assignment(&history_rows, extra);
}

static void
assign_max_blocked_calls(int value, void *extra)
{
	note_assignment(&max_blocked_calls, extra);
}

/*
 * If we refused a value from the configuration, or one that was set before the
 * library was loaded, the session would go on with no grace at all. So such a
 * value is kept, and fails each acquire.
 */
static bool
/* NOLINTNEXTLINE(readability-non-const-parameter): the hook's type */
check_grace(int *value, void **extra, GucSource source)
{
	bool is_alter_system = source == PGC_S_FILE && ActivePortal != NULL;
	bool is_being_set = settings_are_defined && !InitializingParallelWorker &&
						(source >= PGC_S_INTERACTIVE || is_alter_system);

	if (!is_being_set || !lf_grace_lacks_unit(*value))
		return pass_on(extra, source);
	GUC_check_errdetail(GRACE_DETAIL);
	GUC_check_errhint(GRACE_HINT);
	return false;
}

static void
assign_grace(int value, void *extra)
{
	int64 source = *(const int64 *) extra;

	grace_source = (GucSource) source;
}

static bool
check_token(char **value, void **extra, GucSource source)
{
	int64 token = 0;

	if (*value == NULL || lf_parse_token(*value, &token))
		return pass_on(extra, token);
	GUC_check_errdetail("A token is a positive bigint.");
	return false;
}

static void
assign_token(const char *value, void *extra)
{
	session_token = *(int64 *) extra;
}

/* The files are read once after each reload. */
static const Assignment *
server_assignment(const SettingRule *rule)
{
	static MemoryContext context;
	static TimestampTz as_of;
	static List *assignments;

	if (context == NULL)
		context =
			AllocSetContextCreate(TopMemoryContext, "lockfence settings", ALLOCSET_SMALL_SIZES);
	if (as_of != PgReloadTime)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(context);

		MemoryContextReset(context);
		assignments = lf_server_assignments();
		as_of = PgReloadTime;
		MemoryContextSwitchTo(caller_context);
	}
	return lf_find_assignment(assignments, rule->name);
}

/* What a new session of the role would get. With InvalidOid, what the database has. */
static const Assignment *
assignment_at_source(const SettingRule *rule, Oid role)
{
	List *stored = lf_stored_assignments(InvalidOid);
	const Assignment *found;

	if (OidIsValid(role))
		stored = list_concat(stored, lf_stored_assignments(role));
	found = lf_find_assignment(stored, rule->name);
	return found != NULL ? found : server_assignment(rule);
}

/*
 * Defining the setting would drop a value that does not parse or is out of range.
 * So we overwrite its text, which the server is about to free, with a value that
 * is kept and fails each acquire. No other way lets it end just as the real one
 * would have: by a rollback, a RESET or a reload.
 */
static void
stand_in_if_unreadable(const char *spelled)
{
	int value = 0;

	if (spelled == NULL || *spelled == '\0' || lf_parse_setting(&lf_grace_rule, spelled, &value) ||
		lf_grace_lacks_unit(value))
		return;
	unreadable_grace = MemoryContextStrdup(TopMemoryContext, spelled);
	strlcpy(unconstify(char *, spelled), CppAsString2(STAND_IN_GRACE), strlen(spelled) + 1);
}

static void
keep_unreadable_grace(void)
{
	const char *current = GetConfigOption(lf_grace_rule.name, true, false);

	if (current == NULL)
		return;
	stand_in_if_unreadable(GetConfigOptionResetString(lf_grace_rule.name));
	stand_in_if_unreadable(current);
}

static void
define_admin_setting(AdminSetting *setting, const char *description, GucIntAssignHook assign)
{
	const SettingRule *rule = setting->rule;

	DefineCustomIntVariable(rule->name, description,
							"Only the database's or the server's value counts, never a session's.",
							&setting->session_value, setting->default_value, rule->min, rule->max,
							PGC_SUSET, rule->flags, note_source, assign, NULL);
}

void
lf_define_settings(void)
{
	define_admin_setting(&min_standbys,
						 "Synchronous standbys that must confirm a lock call; -1 for automatic.",
						 assign_min_standbys);
	define_admin_setting(&evict_after,
						 "Time after which a superseded transaction is terminated; -1 for never.",
						 assign_evict_after);
	define_admin_setting(&history_rows, "Ended grants that the history keeps; 0 for none.",
						 assign_history_rows);
	define_admin_setting(&max_blocked_calls, "Calls of enqueue that may sleep at a time.",
						 assign_max_blocked_calls);
	keep_unreadable_grace();
	DefineCustomIntVariable(lf_grace_rule.name,
							"Longest time for which outages extend this session's new grants.",
							NULL, &grace, 0, lf_grace_rule.min, lf_grace_rule.max, PGC_USERSET,
							lf_grace_rule.flags, check_grace, assign_grace, NULL);
	DefineCustomIntVariable(lf_timeout_rule.name,
							"Longest time a lock call waits for the keeper and the quorum.", NULL,
							&lf_timeout, 5000, lf_timeout_rule.min, lf_timeout_rule.max,
							PGC_USERSET, lf_timeout_rule.flags, NULL, NULL, NULL);
	DefineCustomStringVariable(lf_token_rule.name, "Fencing token for writes to protected tables.",
							   NULL, &token_text, "", PGC_USERSET, 0, check_token, assign_token,
							   NULL);
	MarkGUCPrefixReserved("lockfence");
	settings_are_defined = true;
}

/* The files may have been edited since the server last read them, so its own value comes first. */
static int
server_value(const AdminSetting *setting)
{
	const Assignment *assignment = server_assignment(setting->rule);
	int value;

	if (setting->session_has_server_value)
		return setting->session_value;
	if (assignment != NULL && lf_parse_setting(setting->rule, assignment->value, &value))
		return value;
	return setting->default_value;
}

/* In place of a value that cannot be read, the last one stays in force, or else the server's. */
static void
look_up(AdminSetting *setting)
{
	const SettingRule *rule = setting->rule;
	const Assignment *assignment = assignment_at_source(rule, InvalidOid);
	bool is_stored = assignment != server_assignment(rule);
	int value = 0;

	setting->is_valid = assignment == NULL || lf_parse_setting(rule, assignment->value, &value);
	if (setting->is_valid || !setting->is_known)
		setting->in_force = setting->is_valid && is_stored ? value : server_value(setting);
	setting->is_known = true;
}

static int
value_in_force(AdminSetting *setting)
{
	int64 now = lf_monotonic_now();

	if (now >= setting->recheck_at)
	{
		look_up(setting);
		setting->recheck_at = now + RECHECK_INTERVAL;
	}
	return setting->in_force;
}

int
lf_min_standbys(void)
{
	int value = value_in_force(&min_standbys);

	/* Whoever wrote something else than 0 wants renewals to be on a standby. */
	return value == 0 && !min_standbys.is_valid ? LF_AUTOMATIC_STANDBYS : value;
}

void
lf_require_valid_min_standbys(void)
{
	(void) value_in_force(&min_standbys);
	if (!min_standbys.is_valid)
		lf_require_valid(assignment_at_source(min_standbys.rule, InvalidOid));
}

int
lf_evict_after(void)
{
	return value_in_force(&evict_after);
}

int
lf_history_rows(void)
{
	return value_in_force(&history_rows);
}

int
lf_max_blocked_calls(void)
{
	return value_in_force(&max_blocked_calls);
}

int64
lf_session_grace(void)
{
	/* If the library was loaded before a bad value came, the server has kept that from us. */
	if (grace_source < PGC_S_CLIENT && lf_monotonic_now() >= grace_recheck_at)
	{
		lf_require_valid(assignment_at_source(&lf_grace_rule, GetAuthenticatedUserId()));
		grace_recheck_at = lf_monotonic_now() + RECHECK_INTERVAL;
	}
	if (grace == STAND_IN_GRACE && unreadable_grace != NULL)
		lf_require_valid(&(Assignment){lf_grace_rule.name, unreadable_grace,
									   "this session, or for it when it began"});
	if (lf_grace_lacks_unit(grace))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for parameter \"lockfence.grace\": %d", grace),
				errdetail(GRACE_DETAIL), errhint(GRACE_HINT));
	return MILLISECONDS(grace);
}

bool
lf_session_token(int64 *token)
{
	*token = session_token;
	return session_token != 0;
}

void
lf_set_local_token(int64 token)
{
	char spelled[MAXINT8LEN + 1];

	pg_lltoa(token, spelled);
	(void) set_config_option("lockfence.token", spelled, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
}
