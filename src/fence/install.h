/*
 * install.h
 *		Creates, changes and drops the triggers that make a fence.
 */
#ifndef LOCKFENCE_INSTALL_H
#define LOCKFENCE_INSTALL_H

#include "fence/definition.h"

/* Each of these works on a table and on all partitions below it. */
extern void lf_create_row_trigger(const Fence *fence);
extern void lf_update_row_triggers(const Fence *fence);
extern void lf_create_statement_triggers(Oid table);
extern void lf_drop_triggers(Oid table, bool keep_our_own);
extern void lf_drop_stray_triggers(Oid table);
extern void lf_rename_column_in_triggers(Oid table, const char *old_name, const char *new_name);

#endif
