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

/* Returns the file's bytes with a NUL after them, or NULL after a message. */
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

/*
 * Undoes what Windows does to ASCII text, in place: a byte order mark, or
 * UTF-16, which PowerShell's ">" writes. Other characters end up above 0x7F.
 * Returns the new size.
 */
static size_t
narrow_to_ascii(char *text, size_t size)
{
	bool little_endian = strncmp(text, "\xFF\xFE", 2) == 0;
	size_t length = 0;

	if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
	{
		memmove(text, text + 3, size - 2);
		return size - 3;
	}
	if (!little_endian && strncmp(text, "\xFE\xFF", 2) != 0)
		return size;

	for (size_t at = 2; at + 1 < size; at += 2)
	{
		if (text[little_endian ? at + 1 : at] == '\0')
			text[length++] = text[little_endian ? at : at + 1];
		else
			text[length++] = '\xFF';
	}
	text[length] = '\0';
	return length;
}

char *
text_file_read(const char *path)
{
	size_t size;
	char *text = read_file(path, &size);

	if (text == NULL)
		return NULL;
	size = narrow_to_ascii(text, size);
	if (strlen(text) == size)
		return text;
	message("\"%s\" is not text", path);
	free(text);
	return NULL;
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
