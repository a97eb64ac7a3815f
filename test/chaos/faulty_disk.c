/*
 * Preloaded into a throwaway server to give it a disk that fills up, or that
 * loses what has not been flushed.  CHAOS_DISK names a directory; the first
 * byte of its file "state" says how the disk behaves at present.
 *
 * Before a power cut, each write first saves the bytes that it replaces in an
 * undo file in that directory, and flushing a file discards its undo file.
 * Whoever kills the server then puts the saved bytes back.  Nothing is really
 * flushed, since the kernel never stops.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Long enough that a power cut is likely to come between a write and its flush. */
#define FLUSH_MICROSECONDS 2000

typedef enum DiskState
{
	DISK_SOUND = 's',
	DISK_FULL = 'f',
	DISK_LOSING_POWER = 'p',
} DiskState;

typedef struct UndoRecord
{
	int64_t offset;
	int64_t length;
	char bytes[];
} UndoRecord;

typedef ssize_t (*VectorWriter)(int, const struct iovec *, int, off_t);

static VectorWriter write_to_real_disk;
static const char *directory;
static const volatile char *state;

__attribute__((constructor)) static void
map_state(void)
{
	const char *setting = getenv("CHAOS_DISK");
	char path[PATH_MAX];
	int file;

	if (setting == NULL)
		abort();

	/* The server writes its process title over the environment. */
	directory = strdup(setting);
	snprintf(path, sizeof(path), "%s/state", directory);
	file = open(path, O_RDONLY);
	state = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
	write_to_real_disk = (VectorWriter) dlsym(RTLD_NEXT, "pwritev");
	if (write_to_real_disk == NULL || state == MAP_FAILED)
		abort();
	close(file);
}

/* The undo file's name is the file's path, with % for each slash. */
static void
get_undo_path(const char *descriptor_path, char undo_path[PATH_MAX])
{
	int prefix = snprintf(undo_path, PATH_MAX, "%s/", directory);
	ssize_t length = readlink(descriptor_path, undo_path + prefix, PATH_MAX - prefix - 1);

	if (length < 0)
		abort();
	undo_path[prefix + length] = '\0';
	for (char *slash = undo_path + prefix; (slash = strchr(slash, '/')) != NULL;)
		*slash = '%';
}

static void
save_old_bytes(int fd, off_t offset, size_t length)
{
	char descriptor_path[32];
	char undo_path[PATH_MAX];
	size_t size = sizeof(UndoRecord) + length;
	UndoRecord *record = calloc(1, size);
	int file;
	int undo_file;

	/* The descriptor itself may be open for writing only. */
	snprintf(descriptor_path, sizeof(descriptor_path), "/proc/self/fd/%d", fd);
	get_undo_path(descriptor_path, undo_path);
	file = open(descriptor_path, O_RDONLY);
	undo_file = open(undo_path, O_WRONLY | O_APPEND | O_CREAT, 0600);
	if (record == NULL || pread(file, record->bytes, length, offset) < 0)
		abort();
	record->offset = offset;
	record->length = (int64_t) length;
	if (write(undo_file, record, size) != (ssize_t) size)
		abort();
	close(undo_file);
	close(file);
	free(record);
}

static bool
would_grow(int fd, off_t end)
{
	struct stat status;

	return fstat(fd, &status) == 0 && end > status.st_size;
}

ssize_t
pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
	size_t length = 0;

	for (int i = 0; i < count; i++)
		length += iovec[i].iov_len;
	if (*state == DISK_FULL && would_grow(fd, offset + (off_t) length))
	{
		errno = ENOSPC;
		return -1;
	}
	if (*state == DISK_LOSING_POWER)
		save_old_bytes(fd, offset, length);
	return write_to_real_disk(fd, iovec, count, offset);
}

ssize_t
pwrite(int fd, const void *buf, size_t n, off_t offset)
{
	struct iovec vector = {(void *) buf, n};

	return pwritev(fd, &vector, 1, offset);
}

int
fsync(int fd)
{
	char descriptor_path[32];
	char undo_path[PATH_MAX];

	if (*state != DISK_LOSING_POWER)
		return 0;
	usleep(FLUSH_MICROSECONDS);
	snprintf(descriptor_path, sizeof(descriptor_path), "/proc/self/fd/%d", fd);
	get_undo_path(descriptor_path, undo_path);
	unlink(undo_path);
	return 0;
}

int
fdatasync(int fildes)
{
	return fsync(fildes);
}
