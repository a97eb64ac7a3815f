/*
 * arena.c
 *		The memory of a run, which is poisoned when it is new and when it is freed.
 *
 * A freed block waits behind others before it is used again. Addresses are the
 * same in each replay, so even a wild pointer does the same thing twice.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "test/simulator/report.h"
#include "test/simulator/world/arena.h"

#define ARENA_BYTES (1 << 30) /* a dead process keeps its share */
#define QUARANTINE 16
#define POISON 0x7F

typedef struct Block
{
	struct Block *next_free;
	uint32 size;
	bool is_allocated;
} Block;

/* For the blocks whose size rounds up to one power of two. */
typedef struct FreeList
{
	Block *oldest;
	Block *newest;
	int length;
} FreeList;

/* As a common symbol, it is not among the variables that are copied for each run. */
char arena[ARENA_BYTES] __attribute__((common, aligned(16)));

static size_t used;
static FreeList free_lists[32];

static uint32
class_of(size_t size)
{
	return pg_ceil_log2_32(size + sizeof(Block) + 1);
}

static Block *
reuse_oldest(FreeList *list)
{
	Block *block = list->oldest;
	const char *bytes = (const char *) (block + 1);

	check(bytes[0] == POISON && memcmp(bytes, bytes + 1, block->size) == 0, NO_CRASH,
		  "a block of %u bytes was written after its end or after it was freed", block->size);
	list->oldest = block->next_free;
	list->length--;
	return block;
}

static char *
take_block(size_t size)
{
	FreeList *list = &free_lists[class_of(size)];
	Block *block = (Block *) (arena + used);

	if (list->length > QUARANTINE)
		block = reuse_oldest(list);
	else
		used += (size_t) 1 << class_of(size);
	check(used <= ARENA_BYTES, NO_LEAK, "the memory is used up");
	*block = (Block){.size = size, .is_allocated = true};
	return (char *) (block + 1);
}

void *
arena_allocate(size_t size)
{
	return memset(take_block(size), POISON, size + 1);
}

void *
arena_allocate_zeroed(size_t size)
{
	char *memory = take_block(size);

	memory[size] = POISON;
	return memset(memory, 0, size);
}

void
arena_check_allocated(const void *memory)
{
	check(((const Block *) memory - 1)->is_allocated, NO_CRASH, "freed memory is in use");
}

void
arena_free(void *memory)
{
	Block *block = (Block *) memory - 1;
	FreeList *list = &free_lists[class_of(block->size)];

	arena_check_allocated(memory);
	block->is_allocated = false;
	memset(memory, POISON, block->size);
	*(list->length++ > 0 ? &list->newest->next_free : &list->oldest) = block;
	list->newest = block;
}
