/* Small wrappers around the C library. */
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "exit_code.h"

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
