/*
 * From what the user gave to one connection string per host.
 *
 * libpq tries hosts one after another, and a frozen one holds up the rest for
 * whole seconds, which a short lease does not have.  So libpq is asked only to
 * merge its sources of options, and connect.c tries the hosts side by side.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/message.h"
#include "cli/db/internal.h"

#define NO_SUCH_SESSION "lockfence-reads-options"
#define DEFAULT_CONNECT_SECONDS 5

/* The user's options come after these, and so override them. */
#define DEFAULT_OPTIONS                                                                            \
	"fallback_application_name=lockfence connect_timeout=5 "                                       \
	"keepalives_idle=5 keepalives_interval=2 keepalives_count=3 "

/* A name must be the same lock from cron as from a shell, whatever their locales. */
#define FORCED_OPTIONS "target_session_attrs=primary client_encoding=UTF8"

static bool
is_uri(const char *conninfo)
{
	return strncmp(conninfo, "postgresql://", 13) == 0 || strncmp(conninfo, "postgres://", 11) == 0;
}

/*
 * With a bare "@" or "/" in a URI's password, libpq takes part of it for the
 * host, port or database, and those appear in messages.
 */
static bool
has_stray_at_sign(const char *uri)
{
	const char *rest = strstr(uri, "://") + 3;
	size_t credentials = strcspn(rest, "@/");

	if (rest[credentials] == '@')
		rest += credentials + 1;
	return rest[strcspn(rest, "@?")] == '@';
}

/* libpq's own complaints quote the text, so they cannot be passed on. */
static const char *
find_syntax_problem(const char *conninfo)
{
	PQconninfoOption *options;

	if (is_uri(conninfo) && has_stray_at_sign(conninfo))
		return "in a URI's user name, password and database, write @ as %40 and / as %2F";
	if (!is_uri(conninfo) && strchr(conninfo, '=') == NULL)
		return strstr(conninfo, ":/") ? "a URI starts with postgresql://" : NULL;

	options = PQconninfoParse(conninfo, NULL);
	if (options == NULL)
		return is_uri(conninfo)
				   ? "check the URI's parameter names, and percent-encode special characters"
				   : "check its keywords, and put values that have spaces in single quotes";
	PQconninfoFree(options);
	return NULL;
}

/*
 * A URI in PGDATABASE, or "user= password=...", puts a password into a value
 * that libpq and the server quote in their errors.  Returns its keyword.
 */
static const char *
find_misplaced_password(const PQconninfoOption *options)
{
	for (; options->keyword != NULL; options++)
		if (options->val != NULL && strchr(options->dispchar, '*') == NULL &&
			strcmp(options->keyword, "options") != 0 &&
			(is_uri(options->val) || strstr(options->val, "password=") != NULL))
			return options->keyword;
	return NULL;
}

/*
 * libpq has no call that merges the options without connecting.  But it stops
 * just short of the network when it meets an invalid target_session_attrs.
 */
static PQconninfoOption *
merge_options(const char *conninfo)
{
	const char *const keywords[] = {"dbname", "target_session_attrs", NULL};
	const char *const values[] = {conninfo, NO_SUCH_SESSION, NULL};
	PGconn *conn = allocated(PQconnectStartParams(keywords, values, true));
	PQconninfoOption *options = allocated(PQconninfo(conn));
	const char *misplaced = find_misplaced_password(options);
	DbError error;

	db_fail(&error, DB_UNREACHABLE, PQerrorMessage(conn));
	PQfinish(conn);
	if (misplaced != NULL)
		message("invalid %s (not shown, as it may hold a password): give a connection string "
				"with -d, and write an empty value as ''",
				misplaced);
	else if (strstr(error.message, NO_SUCH_SESSION) == NULL)
		message("%s", error.message);
	else
		return options;
	PQconninfoFree(options);
	return NULL;
}

static const char *
option_value(const PQconninfoOption *options, const char *keyword)
{
	for (; options->keyword != NULL; options++)
		if (options->val != NULL && strcmp(options->keyword, keyword) == 0)
			return options->val;
	return "";
}

static int
count_items(const char *list)
{
	int count = 1;

	for (; *list != '\0'; list++)
		count += *list == ',';
	return count;
}

static void
write_option(FILE *out, const char *keyword, const char *value, size_t length)
{
	fprintf(out, "%s='", keyword);
	for (size_t i = 0; i < length; i++)
	{
		if (value[i] == '\'' || value[i] == '\\')
			fputc('\\', out);
		fputc(value[i], out);
	}
	fputs("' ", out);
}

/* Writes one host's item of a list.  A list of one item serves every host. */
static void
write_item(FILE *out, const PQconninfoOption *options, const char *keyword, int host)
{
	const char *item = option_value(options, keyword);

	for (; host > 0 && strchr(item, ',') != NULL; host--)
		item = strchr(item, ',') + 1;
	write_option(out, keyword, item, strcspn(item, ","));
}

static char *
conninfo_for_host(const PQconninfoOption *options, int host)
{
	char *conninfo = NULL;
	size_t size = 0;
	FILE *out = allocated(open_memstream(&conninfo, &size));

	fputs(DEFAULT_OPTIONS, out);
	for (const PQconninfoOption *option = options; option->keyword != NULL; option++)
		if (option->val != NULL)
			write_option(out, option->keyword, option->val, strlen(option->val));
	write_item(out, options, "host", host);
	write_item(out, options, "hostaddr", host);
	write_item(out, options, "port", host);
	fputs(FORCED_OPTIONS, out);
	fclose(out);
	return allocated(conninfo);
}

static DbTarget *
split_by_host(const PQconninfoOption *options)
{
	const char *addresses = option_value(options, "hostaddr");
	const char *ports = option_value(options, "port");
	Millis seconds = strtol(option_value(options, "connect_timeout"), NULL, 10);
	DbTarget *target;

	if (ports[strspn(ports, "0123456789, ")] != '\0')
	{
		message("invalid connection options: the port is not a number");
		return NULL;
	}

	target = allocated(calloc(1, sizeof(DbTarget)));
	target->connect_time =
		1000 * (seconds > 0 ? millis_min(seconds, INT_MAX) : DEFAULT_CONNECT_SECONDS);
	target->host_count = count_items(*addresses ? addresses : option_value(options, "host"));
	target->conninfos = allocated(calloc((size_t) target->host_count, sizeof(char *)));
	for (int host = 0; host < target->host_count; host++)
		target->conninfos[host] = conninfo_for_host(options, host);
	return target;
}

DbTarget *
db_target_create(const char *conninfo)
{
	const char *problem = conninfo ? find_syntax_problem(conninfo) : NULL;
	PQconninfoOption *options;

	/* Never freed, since attempts that were left behind read it; static, so not a leak. */
	static DbTarget *volatile target;

	if (problem != NULL)
	{
		message("invalid connection string (not shown, as it may hold a password): %s", problem);
		return NULL;
	}
	options = merge_options(conninfo);
	if (options == NULL)
		return NULL;
	target = split_by_host(options);
	PQconninfoFree(options);
	return target;
}

int
db_target_host_count(const DbTarget *target)
{
	return target->host_count;
}

Millis
db_target_connect_time(const DbTarget *target)
{
	return target->connect_time + (Millis) target->host_count * HEAD_START;
}
