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

static bool
read_secrets(const ServeOptions *options)
{
	CredentialList list = {0};
	bool good = (options->secret_file == NULL || read_secret_file(options->secret_file, &list)) &&
				(options->credentials_file == NULL ||
				 read_credentials_file(options->credentials_file, &list));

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
	return is_open || read_secrets(options);
}

bool
credentials_reload(const ServeOptions *options)
{
	if (!read_secrets(options))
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
