/*
 * right_of_way.h
 *		Cancels the commands that keep the keeper from a relation while they wait.
 */
#ifndef LOCKFENCE_RIGHT_OF_WAY_H
#define LOCKFENCE_RIGHT_OF_WAY_H

#include "storage/lockdefs.h"

#include "common/monotonic.h"

/* A command may wait this long, which is enough for a brief reader or a commit to end. */
#define QUEUE_PATIENCE MILLISECONDS(40)

/*
 * Tries to lock the relation until the end of the transaction. If the caller is
 * "overdue", it has been kept out for QUEUE_PATIENCE, and no command gets more.
 */
extern bool lock_with_right_of_way(Oid relation, LOCKMODE mode, bool overdue);

/* Has this session tell its user why, should its command be cancelled. */
extern void right_of_way_explain_errors(void);

#endif
