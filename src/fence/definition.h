/*
 * definition.h
 *		What a table's triggers say about its fence.
 */
#ifndef LOCKFENCE_DEFINITION_H
#define LOCKFENCE_DEFINITION_H

#include "utils/rel.h"

/* Triggers fire in the order of their names, and a tilde sorts after the rest of ASCII. */
#define LF_ROW_TRIGGER "~lockfence"
#define LF_STATEMENT_TRIGGER "~lockfence_statement"

#define LF_KEY_PLACEHOLDER "{key}"
#define LF_MAX_KEY_BYTES 1024

/* The positions of a row trigger's arguments. One that is empty or missing has its default. */
enum
{
	LF_ARGUMENT_TOKEN_COLUMN,
	LF_ARGUMENT_KEY_COLUMN,
	LF_ARGUMENT_LOCK,
	LF_ARGUMENT_MODE, /* "required" or "optional" */
	LF_ARGUMENT_FIRST_EXEMPT
};

/* A fence, as seen from one table or partition. It is good for one statement. */
typedef struct Fence
{
	Oid table; /* whose marks count: for a partition, the protected ancestor */
	const char *table_name;
	const char *token_column;
	const char *key_column; /* NULL for a whole-table fence */
	const char *lock;		/* or NULL */
	bool made_by_protect;
	bool token_is_optional;
	List *exempt; /* String nodes: the roles for which it always is */

	/* Set by lf_locate_columns and lf_check_columns. */
	AttrNumber token_attnum;
	AttrNumber key_attnum;
	Oid key_type;

	bool marks_were_lost; /* set by lf_ensure_seeded */
	bool is_seeded;		  /* its base mark is known to exist */
} Fence;

extern void lf_check_fenceable(const char *name, char kind, char persistence);

extern Oid lf_fence_function(void);
extern const Trigger *lf_find_row_trigger(Relation rel, Oid function);
extern Fence lf_read_fence(Relation rel, const Trigger *trigger);

/* The reverse: the arguments of its row trigger, as String nodes. */
extern List *lf_fence_arguments(const Fence *fence);

/* False if the columns are missing or of the wrong type, where the check raises an error. */
extern bool lf_locate_columns(Relation rel, Fence *fence);
extern void lf_check_columns(Relation rel, Fence *fence);

/* Raises an error if a trigger could change the row after the named one has passed it. */
extern void lf_check_fires_last(Relation rel, const char *trigger_name, Oid function);

/* The text by which a value of the key column is known among the marks. */
extern char *lf_key_text(const Fence *fence, Datum value);
extern char *lf_row_key(const Fence *fence, Relation rel, HeapTuple row); /* NULL without "per" */

/* For a fence that is tied to a lock: the name of the one that covers this key. */
extern char *lf_lock_name(const Fence *fence, const char *key);

#endif
