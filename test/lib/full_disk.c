/*
 * Preloaded into a throwaway server to fill the disk of its tables and indexes,
 * for as long as the file that FULL_DISK_FILE names exists.
 *
 * No file under base/ can grow then.  Pages that exist can be written, and so
 * can the WAL, as when it has a disk of its own or recycles its segments.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

static bool
is_under_base(int fd)
{
	char link[32];
	char path[PATH_MAX] = {0};

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, "/base/") != NULL;
}

/* Sets errno if the file may not reach that size. */
static bool
lacks_room(int fd, off_t size)
{
	const char *flag = getenv("FULL_DISK_FILE");
	int saved_errno = errno;
	struct stat file;
	bool lacks = flag != NULL && access(flag, F_OK) == 0 && fstat(fd, &file) == 0 &&
				 size > file.st_size && is_under_base(fd);

	errno = lacks ? ENOSPC : saved_errno;
	return lacks;
}

ssize_t
pwrite(int fd, const void *buf, size_t n, off_t offset)
{
	return lacks_room(fd, offset + (off_t) n) ? -1 : REAL(pwrite)(fd, buf, n, offset);
}

ssize_t
pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
	off_t end = offset;

	for (int i = 0; i < count; i++)
		end += (off_t) iovec[i].iov_len;
	return lacks_room(fd, end) ? -1 : REAL(pwritev)(fd, iovec, count, offset);
}

int
posix_fallocate(int fd, off_t offset, off_t len)
{
	return lacks_room(fd, offset + len) ? ENOSPC : REAL(posix_fallocate)(fd, offset, len);
}
