/* Writing other people's text so that it stays text. */
#ifndef LOCKFENCE_CLI_TEXT_H
#define LOCKFENCE_CLI_TEXT_H

#include <stdbool.h>
#include <stdio.h>

extern bool text_is_utf8(const char *text);

/*
 * A copy that is safe on a terminal and in a log, for the caller to free.
 * Control characters and bytes that are not UTF-8 become \n, \x1b, \u202e.
 */
extern char *text_escaped(const char *text);

/* The columns that escaped text takes on a terminal. */
extern int text_width(const char *text);

/* A copy without those characters at its ends, for the caller to free. */
extern char *text_trimmed(const char *text, const char *blanks);

/* Text in double quotes, as an element of a PostgreSQL array, for the caller to free. */
extern char *text_array_element(const char *text);

/* Writes a JSON string, with U+FFFD for each byte that is not UTF-8. */
extern void text_write_json(FILE *out, const char *text);

#endif
