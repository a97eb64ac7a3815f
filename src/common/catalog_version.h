/*
 * catalog_version.h
 *		Whether the database's SQL objects belong to this library.
 */
#ifndef LOCKFENCE_CATALOG_VERSION_H
#define LOCKFENCE_CATALOG_VERSION_H

/* Both need a transaction. They are cheap while the answer is yes. */
extern bool lf_catalog_is_current(void);
extern void lf_require_current_catalog(void); /* raises LF004 */

#endif
