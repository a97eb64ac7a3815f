/*
 * secret_files.h
 *		The formats of --secret-file and --credentials-file.
 */
#ifndef LOCKFENCE_SERVE_SECRET_FILES_H
#define LOCKFENCE_SERVE_SECRET_FILES_H

#include <stdbool.h>

#define STRONG_SECRET_BYTES 16
#define SECRET_MAX_BYTES 1024
#define ROLE_MAX_BYTES 63

/* The database role that a request acts as. An empty name stands for the server's own. */
typedef struct Role
{
	char name[ROLE_MAX_BYTES + 1];
} Role;

typedef struct Credential
{
	Role role;
	char secret[SECRET_MAX_BYTES + 1]; /* padded with zeros */
} Credential;

typedef struct CredentialList
{
	int count;
	Credential *items; /* malloc'd */
} CredentialList;

/* Each adds at least one item to the list, or returns false after a message. */
extern bool read_secret_file(const char *path, CredentialList *list);
extern bool read_credentials_file(const char *path, CredentialList *list);

#endif
