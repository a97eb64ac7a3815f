/*
 * credentials.h
 *		The bearer secret and the TLS files.
 */
#ifndef LOCKFENCE_SERVE_CREDENTIALS_H
#define LOCKFENCE_SERVE_CREDENTIALS_H

#include <stddef.h>

#include "cli/serve/options.h"

#define SECRET_MAX_BYTES 1024

typedef struct Credentials
{
	char secret[SECRET_MAX_BYTES + 1]; /* padded with zeros; empty if there is none */
	char *tls_cert;					   /* PEM text, or NULL */
	char *tls_key;
} Credentials;

/* Returns false after a message. */
extern bool credentials_load(Credentials *credentials, const ServeOptions *options);
extern void credentials_free(Credentials *credentials);

/* Takes a time that does not depend on the secret. */
extern bool credentials_secret_is(const Credentials *credentials, const char *text, size_t length);

#endif
