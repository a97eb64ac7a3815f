/*
 * own_tables.h
 *		Keeps DDL from changing who writes the extension's tables, and what fires then.
 */
#ifndef LOCKFENCE_OWN_TABLES_H
#define LOCKFENCE_OWN_TABLES_H

/* Raises an error if the table is the extension's, unless its own script is running. */
extern void lf_check_new_trigger(Oid table, const char *trigger_name);

/* If the table is the extension's, enables that trigger, or all for NULL, as it was installed. */
extern void lf_restore_trigger_modes(Oid table, const char *trigger_name);

/* Takes the tables whose replicated changes would all be discarded out of a subscription. */
extern void lf_unsubscribe_own_tables(const char *subscription_name);

#endif
