/*
 * memory.c
 *		Stands in for memory contexts.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "test/simulator/world/arena.h"
#include "test/simulator/standins/standins.h"

typedef struct Context
{
	MemoryContextData header;
	dlist_head chunks;
} Context;

/* PostgreSQL 15 finds the context just before the memory. */
typedef struct Chunk
{
	dlist_node link;
	Size size;
	MemoryContext context;
} Chunk;

PER_PROCESS MemoryContext CurrentMemoryContext;
PER_PROCESS MemoryContext TopMemoryContext;
PER_PROCESS MemoryContext TopTransactionContext;

MemoryContext
AllocSetContextCreateInternal(MemoryContext parent, const char *name, Size minContextSize,
							  Size initBlockSize, Size maxBlockSize)
{
	Context *context = arena_new(Context);

	context->header.type = T_AllocSetContext;
	dlist_init(&context->chunks);
	if (parent != NULL)
	{
		context->header.nextchild = parent->firstchild;
		parent->firstchild = &context->header;
	}
	return &context->header;
}

MemoryContext
SlabContextCreate(MemoryContext parent, const char *name, Size blockSize, Size chunkSize)
{
	return AllocSetContextCreateInternal(parent, name, 0, blockSize, blockSize);
}

void
memory_start(void)
{
	TopMemoryContext = AllocSetContextCreate(NULL, "top", ALLOCSET_DEFAULT_SIZES);
	TopTransactionContext = AllocSetContextCreate(NULL, "transaction", ALLOCSET_DEFAULT_SIZES);
	CurrentMemoryContext = TopMemoryContext;
}

void
MemoryContextReset(MemoryContext context) /* NOLINT(misc-no-recursion) */
{
	dlist_head *chunks = &((Context *) context)->chunks;

	while (context->firstchild != NULL)
	{
		MemoryContext child = context->firstchild;

		context->firstchild = child->nextchild;
		MemoryContextReset(child);
		arena_free(child);
	}
	while (!dlist_is_empty(chunks))
		pfree(dlist_head_element(Chunk, link, chunks) + 1);
}

static void *
add_chunk(MemoryContext context, Chunk *chunk, Size size)
{
	*chunk = (Chunk){.context = context, .size = size};
	dlist_push_tail(&((Context *) context)->chunks, &chunk->link);
	return chunk + 1;
}

void *
MemoryContextAlloc(MemoryContext context, Size size)
{
	return add_chunk(context, arena_allocate(sizeof(Chunk) + size), size);
}

void *
MemoryContextAllocZero(MemoryContext context, Size size)
{
	return add_chunk(context, arena_allocate_zeroed(sizeof(Chunk) + size), size);
}

void *
MemoryContextAllocExtended(MemoryContext context, Size size, int flags)
{
	return (flags & MCXT_ALLOC_ZERO) ? MemoryContextAllocZero(context, size)
									 : MemoryContextAlloc(context, size);
}

void *
palloc(Size size)
{
	return MemoryContextAlloc(CurrentMemoryContext, size);
}

void *
palloc0(Size size)
{
	return MemoryContextAllocZero(CurrentMemoryContext, size);
}

void *
repalloc(void *pointer, Size size)
{
	const Chunk *chunk = (Chunk *) pointer - 1;
	void *moved = memcpy(MemoryContextAlloc(chunk->context, size), pointer, Min(size, chunk->size));

	pfree(pointer);
	return moved;
}

void
pfree(void *pointer)
{
	Chunk *chunk = (Chunk *) pointer - 1;

	arena_check_allocated(chunk);
	dlist_delete(&chunk->link);
	arena_free(chunk);
}

char *
MemoryContextStrdup(MemoryContext context, const char *string)
{
	return memcpy(MemoryContextAlloc(context, strlen(string) + 1), string, strlen(string) + 1);
}

char *
pstrdup(const char *in)
{
	return MemoryContextStrdup(CurrentMemoryContext, in);
}

char *
pnstrdup(const char *in, Size len)
{
	return memcpy(palloc0(len + 1), in, len);
}

char *
psprintf(const char *fmt, ...)
{
	char words[1024];
	va_list arguments;

	va_start(arguments, fmt);
	vsnprintf(words, sizeof(words), fmt, arguments);
	va_end(arguments);
	return pstrdup(words);
}

void
initStringInfo(StringInfo str)
{
	*str = (StringInfoData){.data = pstrdup("")};
}
