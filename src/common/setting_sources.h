/*
 * setting_sources.h
 *		A setting as the administrator wrote it, or NULL where it is not set.
 */
#ifndef LOCKFENCE_SETTING_SOURCES_H
#define LOCKFENCE_SETTING_SOURCES_H

/* From ALTER DATABASE, else from ALTER ROLE ALL. */
extern char *lf_database_setting(const char *name);

/* From the server's command line, else from its configuration files. */
extern char *lf_server_setting(const char *name);

#endif
