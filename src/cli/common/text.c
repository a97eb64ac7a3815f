/* Writing other people's text so that it stays text. */
#include "cli/common/text.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "cli/common/system.h"

#define NOT_UTF8 UINT32_MAX

typedef struct Character
{
	uint32_t code; /* or NOT_UTF8, which is one byte long */
	size_t length;
} Character;

/* Not mbrtowc(): names are UTF-8 whatever the locale, and cron sets none. */
static Character
decode(const char *text)
{
	static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
	const Character invalid = {NOT_UTF8, 1};
	const unsigned char *bytes = (const unsigned char *) text;
	Character found = {bytes[0], 1};

	if (bytes[0] < 0x80)
		return found;
	if (bytes[0] < 0xC0 || bytes[0] > 0xF4)
		return invalid;

	found.length = 2U + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
	found.code &= 0x7FU >> found.length;
	for (size_t i = 1; i < found.length; i++)
	{
		if ((bytes[i] & 0xC0) != 0x80)
			return invalid;
		found.code = found.code << 6 | (bytes[i] & 0x3FU);
	}
	if (found.code < lowest[found.length] || found.code > 0x10FFFF ||
		(found.code >= 0xD800 && found.code <= 0xDFFF))
		return invalid;
	return found;
}

/* C0, DEL and C1, and the characters that break or reorder a line. */
static bool
is_control(uint32_t code)
{
	return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
		   (code >= 0x2066 && code <= 0x2069);
}

bool
text_is_utf8(const char *text)
{
	while (*text != '\0')
	{
		Character next = decode(text);

		if (next.code == NOT_UTF8)
			return false;
		text += next.length;
	}
	return true;
}

static void
write_escaped(FILE *out, const char *text, Character next)
{
	if (next.code == '\n')
		fputs("\\n", out);
	else if (next.code == '\t')
		fputs("\\t", out);
	else if (next.code != NOT_UTF8 && !is_control(next.code))
		fwrite(text, 1, next.length, out);
	else if (next.length == 1)
		fprintf(out, "\\x%02x", (unsigned char) *text);
	else
		fprintf(out, "\\u%04x", next.code);
}

char *
text_escaped(const char *text)
{
	char *escaped = NULL;
	size_t size = 0;
	FILE *out = allocated(open_memstream(&escaped, &size));

	while (*text != '\0')
	{
		Character next = decode(text);

		write_escaped(out, text, next);
		text += next.length;
	}
	fclose(out);
	return allocated(escaped);
}

int
text_width(const char *text)
{
	int width = 0;

	while (*text != '\0')
	{
		Character next = decode(text);
		int columns = wcwidth((wchar_t) next.code);

		width += columns < 0 ? 1 : columns;
		text += next.length;
	}
	return width;
}

char *
text_trimmed(const char *text, const char *blanks)
{
	size_t length;

	text += strspn(text, blanks);
	length = strlen(text);
	while (length > 0 && strchr(blanks, text[length - 1]) != NULL)
		length--;
	return allocated(strndup(text, length));
}

char *
text_array_element(const char *text)
{
	char *quoted = allocated(calloc(2 * strlen(text) + 3, 1));
	char *to = quoted;

	*to++ = '"';
	for (; *text != '\0'; text++)
	{
		if (*text == '"' || *text == '\\')
			*to++ = '\\';
		*to++ = *text;
	}
	*to = '"';
	return quoted;
}

void
text_write_json(FILE *out, const char *text)
{
	fputc('"', out);
	while (*text != '\0')
	{
		Character next = decode(text);

		if (next.code == NOT_UTF8)
			fputs("\\ufffd", out);
		else if (is_control(next.code))
			fprintf(out, "\\u%04x", next.code);
		else if (next.code == '"' || next.code == '\\')
			fprintf(out, "\\%c", *text);
		else
			fwrite(text, 1, next.length, out);
		text += next.length;
	}
	fputc('"', out);
}
