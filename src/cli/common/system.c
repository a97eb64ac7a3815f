/* Small wrappers around the C library. */
#include "cli/common/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "cli/common/exit_code.h"

void *
allocated(void *pointer)
{
	if (pointer == NULL)
	{
		fputs("lockfence: out of memory\n", stderr);
		_exit(EXIT_SYSTEM);
	}
	return pointer;
}

char *
format_text(const char *format, ...)
{
	va_list arguments;
	char *text = NULL;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return allocated(length < 0 ? NULL : text);
}

bool
parse_number(const char *text, int64_t max, int64_t *number)
{
	if (*text == '\0' || text[strspn(text, "0123456789")] != '\0')
		return false;
	errno = 0;
	*number = strtoll(text, NULL, 10);
	return errno == 0 && *number <= max;
}

bool
make_random_id(RandomId *id)
{
	unsigned char bytes[sizeof(id->text) / 2];

	if (getentropy(bytes, sizeof(bytes)) != 0)
		return false;
	for (size_t i = 0; i < sizeof(bytes); i++)
		snprintf(id->text + 2 * i, 3, "%02x", bytes[i]);
	return true;
}

bool
open_pipe(int ends[2])
{
	if (pipe(ends) != 0)
		return false;
	for (int i = 0; i < 2; i++)
	{
		fcntl(ends[i], F_SETFD, FD_CLOEXEC);
		fcntl(ends[i], F_SETFL, O_NONBLOCK);
	}
	return true;
}

void
write_quietly(int fd, const void *data, size_t size)
{
	int saved_errno = errno;

	while (write(fd, data, size) < 0 && errno == EINTR)
		continue;
	errno = saved_errno;
}

void
drain_pipe(int fd)
{
	char bytes[64];

	while (read(fd, bytes, sizeof(bytes)) > 0)
		continue;
}
