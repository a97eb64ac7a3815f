/*
 * credentials.c
 *		The bearer secret and the TLS files.
 */
#include "cli/serve/credentials.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/common/message.h"

#define MAX_FILE_BYTES 262144
#define ADVISED_SECRET_BYTES 16
#define BLANKS " \t\r\n"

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

/* Returns what is wrong with the text, or NULL once it is stored. */
static const char *
store_secret(Credentials *credentials, const char *text, size_t size)
{
	size_t start = strspn(text, BLANKS);

	if (strlen(text) != size)
		return "is not text";
	while (size > start && strchr(BLANKS, text[size - 1]) != NULL)
		size--;
	if (size == start)
		return "is empty";

	for (size_t at = start; at < size; at++)
	{
		if (text[at] == '\n' || text[at] == '\r')
			return "has more than one line";
		if (text[at] < ' ' || text[at] > '~')
			return "has a character that is not printable ASCII";
	}
	if (size - start > SECRET_MAX_BYTES)
		return "is longer than 1024 characters";
	memcpy(credentials->secret, text + start, size - start);
	return NULL;
}

static void
warn_if_weak(const char *secret, const char *path)
{
	struct stat status;

	if (strlen(secret) < ADVISED_SECRET_BYTES)
		message("warning: a secret of under %d characters can be guessed", ADVISED_SECRET_BYTES);
	if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_IROTH) != 0)
		message("warning: every user can read \"%s\"; restrict it with chmod 600", path);
}

static bool
load_secret(Credentials *credentials, const char *path)
{
	size_t size;
	char *text = read_file(path, &size);
	const char *fault;

	if (text == NULL)
		return false;
	fault = store_secret(credentials, text, narrow_to_ascii(text, size));
	free(text);
	if (fault != NULL)
	{
		message("the secret file \"%s\" %s; make one with \"openssl rand -hex 32\"", path, fault);
		return false;
	}
	warn_if_weak(credentials->secret, path);
	return true;
}

static char *
load_pem(const char *path, const char *label)
{
	size_t size;
	char *text = read_file(path, &size);

	if (text == NULL)
		return NULL;
	narrow_to_ascii(text, size);
	if (strstr(text, label) != NULL)
		return text;
	message("\"%s\" holds no %s in PEM format", path, label);
	free(text);
	return NULL;
}

bool
credentials_load(Credentials *credentials, const ServeOptions *options)
{
	memset(credentials, 0, sizeof(*credentials));
	if (options->secret_file != NULL && !load_secret(credentials, options->secret_file))
		return false;
	if (options->tls_cert == NULL)
		return true;
	credentials->tls_cert = load_pem(options->tls_cert, "CERTIFICATE");
	credentials->tls_key = load_pem(options->tls_key, "PRIVATE KEY");
	return credentials->tls_cert != NULL && credentials->tls_key != NULL;
}

void
credentials_free(Credentials *credentials)
{
	free(credentials->tls_cert);
	free(credentials->tls_key);
}

bool
credentials_secret_is(const Credentials *credentials, const char *text, size_t length)
{
	char padded[sizeof(credentials->secret)] = {0};

	/* volatile keeps the compiler from leaving the loop at the first difference. */
	volatile unsigned int difference = 0;

	if (length > SECRET_MAX_BYTES)
		return false;
	memcpy(padded, text, length);
	for (size_t at = 0; at < sizeof(padded); at++)
		difference |= (unsigned char) (padded[at] ^ credentials->secret[at]);
	return difference == 0;
}
