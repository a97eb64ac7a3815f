/*
 * credentials.c
 *		The bearer secrets in force, and the database role of each.
 *
 * A reload builds a whole new list and then swaps it in, so a request sees the
 * old secrets or the new, and never none.
 */
#include "cli/serve/credentials.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/message.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static CredentialList in_force;

/* Set before the first request.  Only the option opens the server, and never an empty list. */
static bool is_open;

/* A writer that stalled or failed can leave a few characters, such as "null", that anyone can
 * guess. */
static bool
check_new_secrets(const CredentialList *list)
{
	for (int i = 0; i < list->count; i++)
	{
		const char *secret = list->items[i].secret;
		Role role;

		if (strlen(secret) < STRONG_SECRET_BYTES && !credentials_find_role(secret, &role))
		{
			message("the secret file may be incomplete; so short a secret is taken only at "
					"SIGHUP or a restart");
			return false;
		}
	}
	return true;
}

static bool
read_secrets(const ServeOptions *options, bool is_asked)
{
	CredentialList list = {0};
	bool good = (options->secret_file == NULL || read_secret_file(options->secret_file, &list)) &&
				(options->credentials_file == NULL ||
				 read_credentials_file(options->credentials_file, &list)) &&
				(is_asked || check_new_secrets(&list));

	if (good)
	{
		CredentialList fresh = list;

		pthread_mutex_lock(&mutex);
		list = in_force;
		in_force = fresh;
		pthread_mutex_unlock(&mutex);
	}
	free(list.items);
	return good;
}

bool
credentials_load(const ServeOptions *options)
{
	is_open = options->no_auth;
	return is_open || read_secrets(options, true);
}

bool
credentials_reload(const ServeOptions *options, bool is_asked)
{
	if (!read_secrets(options, is_asked))
		return false;
	message("reloaded the secrets: %d in force", in_force.count);
	return true;
}

bool
credentials_are_required(void)
{
	return !is_open;
}

static bool
bytes_are_equal(const char *a, const char *b, size_t count)
{
	/* volatile keeps the compiler from leaving the loop at the first difference. */
	volatile unsigned int difference = 0;

	for (size_t at = 0; at < count; at++)
		difference |= (unsigned char) (a[at] ^ b[at]);
	return difference == 0;
}

bool
credentials_find_role(const char *secret, Role *role)
{
	size_t length = strlen(secret);
	bool found = false;

	if (length > SECRET_MAX_BYTES)
		return false;
	pthread_mutex_lock(&mutex);
	for (int i = 0; i < in_force.count; i++)
	{
		if (bytes_are_equal(secret, in_force.items[i].secret, length + 1))
		{
			*role = in_force.items[i].role;
			found = true;
		}
	}
	pthread_mutex_unlock(&mutex);
	return found;
}
