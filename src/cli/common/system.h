/* Small wrappers around the C library. */
#ifndef LOCKFENCE_CLI_SYSTEM_H
#define LOCKFENCE_CLI_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returns a fresh allocation, or ends the program if there is none. */
extern void *allocated(void *pointer) __attribute__((returns_nonnull));

/* sprintf() into memory that the caller frees. */
extern char *format_text(const char *format, ...) PRINTF_LIKE(1, 2);

/* Reads a number of plain digits, from 0 to max. */
extern bool parse_number(const char *text, int64_t max, int64_t *number);

typedef struct RandomId
{
	char text[33];
} RandomId;

/* 128 bits in hexadecimal.  False only if the kernel has no random numbers to give. */
extern bool make_random_id(RandomId *id);

/* A pipe that never blocks and that no command inherits. */
extern bool open_pipe(int ends[2]);
extern void drain_pipe(int fd);

/* write() for a small note whose loss the reader can bear.  Safe in a signal handler. */
extern void write_quietly(int fd, const void *data, size_t size);

#endif
