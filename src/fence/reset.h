/*
 * reset.h
 *		Lowers a fence after a bogus token.
 */
#ifndef LOCKFENCE_RESET_H
#define LOCKFENCE_RESET_H

/* Whether the row being updated is one whose token reset_fence is lowering. */
extern bool lf_is_resetting(Oid table);

#endif
