/*
 * credentials.h
 *		The bearer secrets in force, and the database role of each.
 */
#ifndef LOCKFENCE_SERVE_CREDENTIALS_H
#define LOCKFENCE_SERVE_CREDENTIALS_H

#include "cli/serve/options.h"
#include "cli/serve/secret_files.h"

/* Reads the files that the options name. After a message, returns false and changes nothing. */
extern bool credentials_load(const ServeOptions *options);

/* The same while requests run. It logs a success too. A new short secret must be asked for. */
extern bool credentials_reload(const ServeOptions *options, bool is_asked);

extern bool credentials_are_required(void);

/* Takes a time that depends on no secret's content. */
extern bool credentials_find_role(const char *secret, Role *role);

#endif
