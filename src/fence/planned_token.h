/*
 * planned_token.h
 *		The token that an UPDATE is going to assign, before it has read a row.
 */
#ifndef LOCKFENCE_PLANNED_TOKEN_H
#define LOCKFENCE_PLANNED_TOKEN_H

/* Positive if the client's statement updates that table and sets the column to a fixed value. */
extern int64 lf_planned_token(Oid table, const char *column);

#endif
