/*
 * reload.c
 *		Noticing that the secrets or the certificate have been replaced.
 *
 * The paths are polled with stat(), which follows symbolic links. That sees every
 * way of replacing a file, such as Kubernetes's swap of a link to its directory.
 * A file is read once it is the same at two looks, so not while it is being written.
 */
#include "cli/serve/reload.h"

#include <string.h>
#include <sys/stat.h>

#include "cli/common/message.h"
#include "cli/common/system.h"
#include "cli/serve/credentials.h"
#include "cli/serve/endpoint.h"
#include "cli/serve/own_metrics.h"

#define FILES_IN_SET 2

/* The cause of a failure may lie outside the file, as with a lack of descriptors. */
#define RETRY_INTERVAL 60000

/* All zero for a file that is missing or not regular. It has no padding, so memcmp() works. */
typedef struct Stamp
{
	uint64_t device;
	uint64_t inode;
	int64_t size;
	int64_t changed_seconds;
	int64_t changed_nanoseconds;
} Stamp;

/* Files that are read together. */
typedef struct FileSet
{
	const char *paths[FILES_IN_SET]; /* NULL for one that is not given */
	bool (*read)(const ServeOptions *options, bool is_forced);
	const char *failure;
	Stamp in_force[FILES_IN_SET];
	Stamp last_seen[FILES_IN_SET];
	Millis retry_at;
	bool has_failed;
} FileSet;

static bool
reload_certificate(const ServeOptions *options, bool is_forced)
{
	(void) is_forced;
	if (!endpoint_reload(options))
		return false;
	message("reloaded the certificate");
	return true;
}

static FileSet secrets = {.read = credentials_reload,
						  .failure = "the secrets were not reloaded; the old ones stay in force"};
static FileSet certificate = {.read = reload_certificate,
							  .failure =
								  "the certificate was not reloaded; the old one stays in force"};

static Stamp
stamp_of(const char *path)
{
	struct stat status;

	if (path == NULL || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
		return (Stamp){0};
	return (Stamp){status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
				   status.st_ctim.tv_nsec};
}

/* Returns whether the files are as they were at the last look. */
static bool
look_at(FileSet *set)
{
	const Stamp now[FILES_IN_SET] = {stamp_of(set->paths[0]), stamp_of(set->paths[1])};
	bool is_same = memcmp(now, set->last_seen, sizeof(now)) == 0;

	memcpy(set->last_seen, now, sizeof(now));
	return is_same;
}

static void
begin_watching(FileSet *set, const char *first, const char *second)
{
	set->paths[0] = first;
	set->paths[1] = second;
	look_at(set);
	memcpy(set->in_force, set->last_seen, sizeof(set->in_force));
}

void
reload_init(const ServeOptions *options)
{
	begin_watching(&secrets, options->secret_file, options->credentials_file);
	begin_watching(&certificate, options->tls_cert, options->tls_key);
}

/* Opening a pipe that has no writer would block. */
static bool
can_read_again(const char *path)
{
	struct stat status;

	if (path == NULL || stat(path, &status) != 0 || S_ISREG(status.st_mode))
		return true;
	message("could not read \"%s\" again: it is not a regular file", path);
	return false;
}

static void
reload_set(FileSet *set, const ServeOptions *options, bool is_forced)
{
	bool has_settled = look_at(set);
	bool has_changed = memcmp(set->in_force, set->last_seen, sizeof(set->in_force)) != 0;

	if (set->paths[0] == NULL && set->paths[1] == NULL)
		return;
	if (!has_settled)
		set->retry_at = 0;
	if (!has_changed)
		set->has_failed = false;
	if (!is_forced && !(has_changed && has_settled && clock_now() >= set->retry_at))
		return;

	if (can_read_again(set->paths[0]) && can_read_again(set->paths[1]) &&
		set->read(options, is_forced))
	{
		memcpy(set->in_force, set->last_seen, sizeof(set->in_force));
		set->has_failed = false;
		return;
	}
	set->has_failed = has_changed;
	set->retry_at = clock_now() + RETRY_INTERVAL;
	message("%s", set->failure);
}

void
reload_files(const ServeOptions *options, bool is_forced)
{
	reload_set(&secrets, options, is_forced);
	reload_set(&certificate, options, is_forced);
	own_metrics_note_reload(secrets.has_failed || certificate.has_failed);
}
