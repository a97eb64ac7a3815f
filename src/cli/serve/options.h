/*
 * options.h
 *		The options of "lockfence serve", from its command line and its variables.
 */
#ifndef LOCKFENCE_SERVE_OPTIONS_H
#define LOCKFENCE_SERVE_OPTIONS_H

#include <stdbool.h>

#include "cli/common/clock.h"

typedef struct ServeOptions
{
	const char *conninfo;
	const char *listen;
	const char *secret_file;
	const char *credentials_file;
	bool no_auth; /* true exactly if neither file is given */
	const char *access_log;
	const char *tls_cert;
	const char *tls_key;
	bool behind_tls_proxy;
	int pool;
	Millis timeout;
	Millis client_timeout;
	bool help_shown;
} ServeOptions;

/* Returns EXIT_OK, or EXIT_USAGE after a message. */
extern int serve_options_parse(ServeOptions *options, int argc, char **argv);

#endif
