/*
 * secret_files.c
 *		The formats of --secret-file and --credentials-file.
 *
 * No message quotes the file: in a line that is wrong, any word may be a secret.
 */
#include "cli/serve/secret_files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/common/message.h"
#include "cli/common/text.h"
#include "cli/serve/text_file.h"

#define MAX_SECRETS 1000
#define BLANKS " \t"
#define LINE_ENDS "\r\n"

static bool
is_printable_ascii(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return *text == '\0';
}

/* The caller has checked both lengths. */
static void
append(CredentialList *list, const char *role, const char *secret)
{
	Credential *added;

	if (list->items == NULL)
		list->items = allocated(calloc(MAX_SECRETS, sizeof(Credential)));
	added = &list->items[list->count++];
	memcpy(added->role.name, role, strlen(role) + 1);
	memcpy(added->secret, secret, strlen(secret) + 1);
}

static void
warn_if_readable(const char *path)
{
	struct stat status;

	if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_IROTH) != 0)
		message("warning: every user can read \"%s\"; restrict it with chmod 600", path);
}

/* Returns what is wrong with the file, or NULL once its secret is in the list. */
static const char *
add_single_secret(CredentialList *list, char *text)
{
	char *secret = text + strspn(text, BLANKS LINE_ENDS);
	size_t length = strlen(secret);

	while (length > 0 && strchr(BLANKS LINE_ENDS, secret[length - 1]) != NULL)
		secret[--length] = '\0';
	if (length == 0)
		return "is empty";
	if (strpbrk(secret, LINE_ENDS) != NULL)
		return "has more than one line";
	if (!is_printable_ascii(secret))
		return "has a character that is not printable ASCII";
	if (length > SECRET_MAX_BYTES)
		return "is longer than 1024 characters";
	if (length < STRONG_SECRET_BYTES)
		message("warning: a secret of under %d characters can be guessed", STRONG_SECRET_BYTES);
	append(list, "", secret);
	return NULL;
}

bool
read_secret_file(const char *path, CredentialList *list)
{
	char *text = text_file_read(path);
	const char *fault;

	if (text == NULL)
		return false;
	fault = add_single_secret(list, text);
	free(text);
	if (fault != NULL)
		message("the secret file \"%s\" %s; make one with \"openssl rand -hex 32\"", path, fault);
	else
		warn_if_readable(path);
	return fault == NULL;
}

static bool
only_comment_is_left(const char *rest)
{
	rest += strspn(rest, BLANKS);
	return *rest == '\0' || *rest == '#';
}

/* Cuts the next word off *rest, without its double quotes. NULL if there is no such word. */
static const char *
take_word(char **rest)
{
	char *word = *rest + strspn(*rest, BLANKS);
	bool quoted = *word == '"';
	char *end = quoted ? strchr(++word, '"') : word + strcspn(word, BLANKS);

	if (only_comment_is_left(*rest) || end == NULL || end == word)
		return NULL;
	*rest = *end == '\0' ? end : end + 1;
	*end = '\0';
	return word;
}

static const char *
find_role_fault(const char *role)
{
	if (strlen(role) > ROLE_MAX_BYTES)
		return "the role is longer than 63 bytes; it comes before the secret";
	if (!text_is_utf8(role))
		return "the role is not valid UTF-8; save the file as UTF-8";

	/* SET ROLE would take it for the server's own. */
	if (strcmp(role, "none") == 0)
		return "no role can be named \"none\"";
	return NULL;
}

static const char *
find_secret_fault(const char *secret)
{
	if (!is_printable_ascii(secret) || strchr(secret, ' ') != NULL)
		return "the secret has a space, or a character that is not printable ASCII";
	if (strlen(secret) < STRONG_SECRET_BYTES || strlen(secret) > SECRET_MAX_BYTES)
		return "the secret, which comes after the role, must have 16 to 1024 characters; "
			   "make one with \"openssl rand -hex 32\"";
	return NULL;
}

/* Returns what is wrong with the line, or NULL once it is in the list. */
static const char *
add_line(CredentialList *list, char *line)
{
	const char *role = take_word(&line);
	const char *secret = take_word(&line);
	const char *fault;

	if (role == NULL || secret == NULL || !only_comment_is_left(line))
		return "write a role and its secret, with a space between them";
	if ((fault = find_role_fault(role)) != NULL || (fault = find_secret_fault(secret)) != NULL)
		return fault;
	for (int i = 0; i < list->count; i++)
	{
		if (strcmp(list->items[i].secret, secret) == 0)
			return strcmp(list->items[i].role.name, role) == 0
					   ? NULL
					   : "the secret is another role's too; give each its own";
	}
	if (list->count == MAX_SECRETS)
		return "there are more than 1000 secrets";
	append(list, role, secret);
	return NULL;
}

/* Cuts the next line off *rest, which must not be empty. */
static char *
take_line(char **rest)
{
	char *line = *rest;
	char *end = line + strcspn(line, LINE_ENDS);

	*rest = end + (*end != '\0') + (strncmp(end, "\r\n", 2) == 0);
	*end = '\0';
	return line;
}

bool
read_credentials_file(const char *path, CredentialList *list)
{
	char *text = text_file_read(path);
	int count_before = list->count;
	int line_number = 0;
	const char *fault = NULL;

	if (text == NULL)
		return false;
	for (char *rest = text; *rest != '\0' && fault == NULL; line_number++)
	{
		char *line = take_line(&rest);

		if (!only_comment_is_left(line))
			fault = add_line(list, line);
	}
	free(text);
	if (fault != NULL)
		message("line %d of the credentials file \"%s\": %s", line_number, path, fault);
	else if (list->count == count_before)
		message("the credentials file \"%s\" has no line with a role and its secret", path);
	else
		warn_if_readable(path);
	return fault == NULL && list->count > count_before;
}
