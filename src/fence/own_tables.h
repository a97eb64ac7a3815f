/*
 * own_tables.h
 *		Keeps other people's triggers off the extension's tables.
 */
#ifndef LOCKFENCE_OWN_TABLES_H
#define LOCKFENCE_OWN_TABLES_H

/* Raises an error if the table is the extension's, unless its own script is running. */
extern void lf_check_new_trigger(Oid table, const char *trigger_name);

#endif
