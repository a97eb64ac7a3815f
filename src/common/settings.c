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
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/monotonic.h"
#include "common/setting_sources.h"
#include "common/settings.h"

#define RECHECK_INTERVAL MILLISECONDS(500)
#define GRACE_DETAIL "A grace is 0, or at least one second."
#define GRACE_HINT "A bare number is milliseconds. Give a unit, as in '5min'."

typedef struct AdminSetting
{
	const char *name;
	int default_value;
	int min;
	int max;
	int flags;

	int session_value;
	bool session_has_server_value;
	int server_value;
	TimestampTz server_value_as_of; /* the reload it was read after */
	int in_force;
	int64 recheck_at;
} AdminSetting;

int lf_timeout = 5000;

static int grace;
static bool settings_are_defined;

static AdminSetting min_standbys = {.name = "lockfence.min_standbys",
									.default_value = LF_AUTOMATIC_STANDBYS,
									.session_value = LF_AUTOMATIC_STANDBYS,
									.min = LF_AUTOMATIC_STANDBYS,
									.max = 100};
static AdminSetting evict_after = {.name = "lockfence.evict_after",
								   .default_value = 1000,
								   .session_value = 1000,
								   .min = -1,
								   .max = INT_MAX,
								   .flags = GUC_UNIT_MS};
static AdminSetting history_rows = {.name = "lockfence.history_rows",
									.default_value = 100000,
									.session_value = 100000,
									.max = INT_MAX};
static AdminSetting max_blocked_calls = {
	.name = "lockfence.max_blocked_calls", .default_value = 8, .session_value = 8, .max = INT_MAX};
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

static bool
lacks_unit(int milliseconds)
{
	return milliseconds > 0 && milliseconds < LF_MIN_GRACE_MS;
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

	if (!is_being_set || !lacks_unit(*value))
		return true;
	GUC_check_errdetail(GRACE_DETAIL);
	GUC_check_errhint(GRACE_HINT);
	return false;
}

static bool
check_token(char **value, void **extra, GucSource source)
{
	int64 token;
	char *end;

	if (*value == NULL || **value == '\0')
		return pass_on(extra, 0);

	errno = 0;
	token = strtoi64(*value, &end, 10);
	if (errno != 0 || *end != '\0' || token < 1)
	{
		GUC_check_errdetail("A token is a positive bigint.");
		return false;
	}
	return pass_on(extra, token);
}

static void
assign_token(const char *value, void *extra)
{
	session_token = *(int64 *) extra;
}

static void
define_admin_setting(AdminSetting *setting, const char *description, GucIntAssignHook assign)
{
	DefineCustomIntVariable(setting->name, description,
							"Only the database's or the server's value counts, never a session's.",
							&setting->session_value, setting->default_value, setting->min,
							setting->max, PGC_SUSET, setting->flags, note_source, assign, NULL);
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
	DefineCustomIntVariable(
		"lockfence.grace", "Longest time for which outages extend this session's new grants.", NULL,
		&grace, 0, 0, LF_MAX_GRACE_MS, PGC_USERSET, GUC_UNIT_MS, check_grace, NULL, NULL);
	DefineCustomIntVariable(
		"lockfence.timeout", "Longest time a lock call waits for the keeper and the quorum.", NULL,
		&lf_timeout, 5000, 1, INT_MAX, PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomStringVariable("lockfence.token", "Fencing token for writes to protected tables.",
							   NULL, &token_text, "", PGC_USERSET, 0, check_token, assign_token,
							   NULL);
	MarkGUCPrefixReserved("lockfence");
	settings_are_defined = true;
}

static bool
parse_setting(const AdminSetting *setting, const char *spelled, int *value)
{
	return spelled != NULL && parse_int(spelled, value, setting->flags, NULL) &&
		   *value >= setting->min && *value <= setting->max;
}

static int
server_value(AdminSetting *setting)
{
	int value;

	if (setting->session_has_server_value)
		return setting->session_value;
	if (setting->server_value_as_of != PgReloadTime)
	{
		if (!parse_setting(setting, lf_server_setting(setting->name), &value))
			value = setting->default_value;
		setting->server_value = value;
		setting->server_value_as_of = PgReloadTime;
	}
	return setting->server_value;
}

static int
value_in_force(AdminSetting *setting)
{
	int64 now = lf_monotonic_now();
	int value;

	if (now >= setting->recheck_at)
	{
		if (!parse_setting(setting, lf_database_setting(setting->name), &value))
			value = server_value(setting);
		setting->in_force = value;
		setting->recheck_at = now + RECHECK_INTERVAL;
	}
	return setting->in_force;
}

int
lf_min_standbys(void)
{
	return value_in_force(&min_standbys);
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
	if (lacks_unit(grace))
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
