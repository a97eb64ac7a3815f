/*
 * reload.h
 *		Noticing that the secrets or the certificate have been replaced.
 */
#ifndef LOCKFENCE_SERVE_RELOAD_H
#define LOCKFENCE_SERVE_RELOAD_H

#include "cli/serve/options.h"

/* Must come before the files are first read, so that no change is missed. */
extern void reload_init(const ServeOptions *options);

/* Reads the files that changed before the last call and not since; if forced, all of them. */
extern void reload_files(const ServeOptions *options, bool is_forced);

#endif
