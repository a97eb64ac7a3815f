/*
 * tokens.h
 *		The token counter. For the keeper only, inside a transaction.
 */
#ifndef LOCKFENCE_TOKENS_H
#define LOCKFENCE_TOKENS_H

/* Once, before any token is issued. The transaction must be flushed. */
extern void tokens_start(void);

/* Sets *must_flush if the token is safe only once this transaction is on disk. */
extern int64 tokens_next(bool durable, bool *must_flush);

/* Returns the counter. */
extern int64 tokens_advance(int64 above);

#endif
