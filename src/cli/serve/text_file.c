/*
 * text_file.c
 *		Reading the small files that hold secrets and certificates.
 */
#include "cli/serve/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/message.h"

#define MAX_FILE_BYTES 262144
#define UTF8_MARK "\xEF\xBB\xBF"

/* Returns the file's bytes, padded with NULs, or NULL after a message. */
static char *
read_file(const char *path, size_t *size)
{
	char *bytes = allocated(calloc(MAX_FILE_BYTES + 1, 1));
	FILE *file = fopen(path, "r");
	int failure = errno;

	if (file != NULL)
	{
		*size = fread(bytes, 1, MAX_FILE_BYTES + 1, file);
		failure = ferror(file) ? errno : 0;
		fclose(file);
		if (*size > MAX_FILE_BYTES)
			failure = EFBIG;
		if (failure == 0)
			return bytes;
	}
	message("could not read \"%s\": %s", path, strerror(failure));
	free(bytes);
	return NULL;
}

/* The encoding that the file's byte order mark names, unless that is UTF-8. */
static const char *
find_other_encoding(const char *bytes)
{
	if (memcmp(bytes, "\xFF\xFE\0\0", 4) == 0 || memcmp(bytes, "\0\0\xFE\xFF", 4) == 0)
		return "UTF-32";
	if (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0)
		return "UTF-16";
	return NULL;
}

char *
text_file_read(const char *path)
{
	size_t size;
	char *bytes = read_file(path, &size);
	char *text = NULL;
	const char *encoding;

	if (bytes == NULL)
		return NULL;
	encoding = find_other_encoding(bytes);
	if (encoding != NULL)
		message("\"%s\" is in %s; save it as UTF-8", path, encoding);
	else if (strlen(bytes) != size)
		message("\"%s\" has NUL bytes, so it is in UTF-16 or is not text; save it as UTF-8", path);
	else
	{
		bool has_mark = strncmp(bytes, UTF8_MARK, strlen(UTF8_MARK)) == 0;

		text = allocated(strdup(has_mark ? bytes + strlen(UTF8_MARK) : bytes));
	}
	free(bytes);
	return text;
}

char *
text_file_read_pem(const char *path, const char *label)
{
	char *text = text_file_read(path);

	if (text == NULL || strstr(text, label) != NULL)
		return text;
	message("\"%s\" holds no %s in PEM format", path, label);
	free(text);
	return NULL;
}
