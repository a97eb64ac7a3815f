/*
 * The file that a command touches to show that it is not stuck.
 *
 * Only a change of the file counts, timed on the monotonic clock.  What its
 * timestamps say does not, since the wall clock may be stepped.
 */
#include "cli/run/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/message.h"

#ifdef __APPLE__
#define st_ctim st_ctimespec
#endif

bool
progress_create(Progress *progress, Millis timeout)
{
	const char *parent = getenv("TMPDIR");
	char *absolute;
	int fd = -1;

	*progress = (Progress){.timeout = timeout};
	if (timeout == 0)
		return true;

	/* The command may change directory, or replace the file: so absolute, and private. */
	parent = parent != NULL && *parent != '\0' ? parent : "/tmp";
	absolute = realpath(parent, NULL);
	progress->directory = format_text("%s/lockfence.XXXXXX", absolute ? absolute : parent);
	free(absolute);
	if (mkdtemp(progress->directory) != NULL)
	{
		progress->path = format_text("%s/progress", progress->directory);
		fd = open(progress->path, O_WRONLY | O_CREAT | O_EXCL, 0600);
	}
	if (fd >= 0)
		return close(fd) == 0;

	message("could not create a progress file in \"%s\": %s", parent, strerror(errno));
	progress_remove(progress);
	return false;
}

void
progress_remove(Progress *progress)
{
	if (progress->path != NULL)
	{
		unlink(progress->path);
		rmdir(progress->directory);
	}
	free(progress->path);
	free(progress->directory);
	*progress = (Progress){0};
}

static bool
file_has_changed(Progress *progress)
{
	struct stat before = progress->seen;
	const struct stat *now = &progress->seen;

	if (stat(progress->path, &progress->seen) != 0)
		return false;
	return now->st_ctim.tv_sec != before.st_ctim.tv_sec ||
		   now->st_ctim.tv_nsec != before.st_ctim.tv_nsec || now->st_size != before.st_size;
}

void
progress_restart(Progress *progress)
{
	if (progress->path != NULL)
		file_has_changed(progress);
	progress->changed_at = clock_now();
}

bool
progress_has_stalled(Progress *progress)
{
	Millis now = clock_now();

	if (progress->path == NULL)
		return false;
	if (file_has_changed(progress))
		progress->changed_at = clock_now();
	return now - progress->changed_at >= progress->timeout;
}

Millis
progress_next_check(const Progress *progress)
{
	if (progress->path == NULL)
		return NEVER;
	return clock_now() + millis_min(millis_max(progress->timeout / 20, 5), 1000);
}
