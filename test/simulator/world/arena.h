/*
 * arena.h
 *		The memory of a run, which is poisoned when it is new and when it is freed.
 */
#ifndef SIMULATOR_ARENA_H
#define SIMULATOR_ARENA_H

extern void *arena_allocate(size_t size);
extern void *arena_allocate_zeroed(size_t size);
extern void arena_free(void *memory);
extern void arena_check_allocated(const void *memory);

#define arena_new(type) ((type *) arena_allocate_zeroed(sizeof(type)))

#endif
