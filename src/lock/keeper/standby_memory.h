/*
 * standby_memory.h
 *		Whether this database has ever had a synchronous standby.
 */
#ifndef LOCKFENCE_STANDBY_MEMORY_H
#define LOCKFENCE_STANDBY_MEMORY_H

typedef struct StandbyMemory
{
	bool is_read;
	bool is_stored; /* the table has its row */
	bool remembers;
} StandbyMemory;

/* Brings the memory up to date, and returns it. Sets *must_flush if the transaction changes it. */
extern bool standby_memory_review(StandbyMemory *memory, bool *must_flush);

#endif
