/*
 * Whether the machine has the time zone that it is set to.
 *
 * The C library takes an unknown zone for UTC, and has no call that tells.  So
 * this looks where it looks: for a file of that name, and then for a POSIX rule.
 */
#include "cli/run/zone.h"

#include <limits.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/system.h"

#define ZONE_DIRECTORY "/usr/share/zoneinfo"
#define MACHINE_ZONE "/etc/localtime"

/* As in CET-1CEST,M3.5.0,M10.5.0/3. */
#define ABBREVIATION "([A-Za-z]{3,}|<[A-Za-z0-9+-]{3,}>)"
#define OFFSET "[+-]?[0-9]{1,3}(:[0-9]{1,2}){0,2}"
#define CHANGE ",(J?[0-9]+|M[0-9]+[.][0-9][.][0-9])(/" OFFSET ")?"
#define POSIX_RULE "^" ABBREVIATION OFFSET "(" ABBREVIATION "(" OFFSET ")?(" CHANGE CHANGE ")?)?$"

/* These come out right on a machine that has no zone files. */
#define UTC_NAME "^((.*/zoneinfo/)?(Etc/)?(UTC|GMT))?$"

static bool
matches(const char *text, const char *pattern)
{
	regex_t compiled;
	bool found;

	if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
		return false;
	found = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return found;
}

static bool
has_zone_file(const char *zone)
{
	const char *directory = getenv("TZDIR");
	char *path =
		*zone == '/'
			? format_text("%s", zone)
			: format_text("%s/%s", directory && *directory ? directory : ZONE_DIRECTORY, zone);
	FILE *file = fopen(path, "rb");
	char magic[4];
	bool found = file != NULL && fread(magic, sizeof(magic), 1, file) == 1 &&
				 memcmp(magic, "TZif", sizeof(magic)) == 0;

	if (file != NULL)
		fclose(file);
	free(path);
	return found;
}

char *
zone_find_missing(void)
{
	const char *zone = getenv("TZ");
	char link[PATH_MAX] = "";

	if (zone != NULL && *zone == ':')
		zone++;

	/* The machine's own zone is a link, which may lead nowhere.  Without one it is UTC. */
	if (zone == NULL || strcmp(zone, MACHINE_ZONE) == 0)
	{
		if (has_zone_file(MACHINE_ZONE) || readlink(MACHINE_ZONE, link, sizeof(link) - 1) < 0)
			return NULL;
		zone = link;
	}
	else if (has_zone_file(zone) || matches(zone, POSIX_RULE))
		return NULL;
	return matches(zone, UTC_NAME) ? NULL : format_text("%s", zone);
}
