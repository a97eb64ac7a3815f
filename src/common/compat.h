/*
 * compat.h
 *		Everything that differs between the supported PostgreSQL versions.
 */
#ifndef LOCKFENCE_COMPAT_H
#define LOCKFENCE_COMPAT_H

#if PG_VERSION_NUM < 150002 || PG_VERSION_NUM >= 190000
#error "lockfence supports PostgreSQL 15 (from 15.2) to 18; point PG_CONFIG at one of those"
#endif

#include "access/genam.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "lib/dshash.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "replication/walsender_private.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#else
extern void _PG_init(void);
#endif

/*
 * From libpq/libpq.h, which cannot be included without the development files
 * of Kerberos and OpenSSL.
 */
extern PGDLLIMPORT WaitEventSet *FeBeWaitSet;
extern bool pq_check_connection(void);
#define CLIENT_SOCKET_POSITION 0

static inline dshash_parameters
compat_dshash_parameters(size_t key_size, size_t entry_size, int tranche)
{
	dshash_parameters parameters = {
		.key_size = key_size,
		.entry_size = entry_size,
		.compare_function = dshash_memcmp,
		.hash_function = dshash_memhash,
#if PG_VERSION_NUM >= 170000
		.copy_function = dshash_memcpy,
#endif
		.tranche_id = tranche,
	};

	return parameters;
}

/* Before 17, every wait of an extension shows as "Extension". */
#if PG_VERSION_NUM >= 170000
#define compat_new_wait_event(name) WaitEventExtensionNew(name)
#else
#define compat_new_wait_event(name) ((void) (name), PG_WAIT_EXTENSION)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_relation_locator(rel) ((rel)->rd_locator)
#define compat_relation_file(rel) ((rel)->rd_locator.relNumber)
#else
#define compat_relation_locator(rel) ((rel)->rd_node)
#define compat_relation_file(rel) ((rel)->rd_node.relNode)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_guc_malloc(size) guc_malloc(LOG, size)
#define compat_free_long_option(part) ((void) (part)) /* goes with the memory context */
#else
#define compat_guc_malloc(size) malloc(size)
#define compat_free_long_option(part) free(part)
#endif

static inline void
compat_heap_update(Relation table, ItemPointer old, HeapTuple row)
{
#if PG_VERSION_NUM >= 160000
	TU_UpdateIndexes unused;

	simple_heap_update(table, old, row, &unused);
#else
	simple_heap_update(table, old, row);
#endif
}

/* This does not wait for a transaction that has locked or changed the row. */
static inline TM_Result
compat_heap_try_update(Relation table, ItemPointer old, HeapTuple row)
{
	CommandId command = GetCurrentCommandId(true);
	TM_FailureData failure;
	LockTupleMode mode;
#if PG_VERSION_NUM >= 160000
	TU_UpdateIndexes unused;

	return heap_update(table, old, row, command, InvalidSnapshot, false, &failure, &mode, &unused);
#else
	return heap_update(table, old, row, command, InvalidSnapshot, false, &failure, &mode);
#endif
}

#if PG_VERSION_NUM >= 180000
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#else
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, nkeys, 0)
#endif

/* For a sender that runs, under its mutex. Only a logical one is connected to a database. */
static inline bool
compat_sender_is_physical(const WalSnd *sender)
{
#if PG_VERSION_NUM >= 160000
	return sender->kind == REPLICATION_KIND_PHYSICAL;
#else
	const PGPROC *process = (PGPROC *) ((char *) sender->latch - offsetof(PGPROC, procLatch));

	return !OidIsValid(process->databaseId);
#endif
}

/*
 * Puts a process on the queue of those that wait for a standby's flush, at its
 * place in LSN order. For this and the next, the caller holds SyncRepLock.
 */
static inline void
compat_join_flush_queue(PGPROC *waiter, int mode)
{
#if PG_VERSION_NUM >= 160000
	dlist_head *queue = &WalSndCtl->SyncRepQueue[mode];
	dlist_node *before = &queue->head;
	dlist_iter iter;

	dlist_foreach(iter, queue)
	{
		if (dlist_container(PGPROC, syncRepLinks, iter.cur)->waitLSN > waiter->waitLSN)
			break;
		before = iter.cur;
	}
	dlist_insert_after(before, &waiter->syncRepLinks);
#else
	SHM_QUEUE *queue = &WalSndCtl->SyncRepQueue[mode];
	SHM_QUEUE *before = queue;
	PGPROC *proc;

	while ((proc = (PGPROC *) SHMQueueNext(queue, before, offsetof(PGPROC, syncRepLinks))) != NULL)
	{
		if (proc->waitLSN > waiter->waitLSN)
			break;
		before = &proc->syncRepLinks;
	}
	SHMQueueInsertAfter(before, &waiter->syncRepLinks);
#endif
}

#if PG_VERSION_NUM >= 160000
#define compat_leave_flush_queue(waiter) dlist_delete_thoroughly(&(waiter)->syncRepLinks)
#else
#define compat_leave_flush_queue(waiter) SHMQueueDelete(&(waiter)->syncRepLinks)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_owns_relation(relation, role) object_ownercheck(RelationRelationId, relation, role)
#else
#define compat_owns_relation(relation, role) pg_class_ownercheck(relation, role)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_lock_held_by_me(tag, mode) LockHeldByMe(tag, mode, false)
#else
#define compat_lock_held_by_me(tag, mode) LockHeldByMe(tag, mode)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_process_status(number) (&pgstat_get_local_beentry_by_index(number)->backendStatus)
#else
#define compat_process_status(number) (&pgstat_fetch_stat_local_beentry(number)->backendStatus)
#endif

/* The input whose rows an EXCEPT returns. Before 18, one Append delivers both of its inputs. */
static inline Plan *
compat_set_op_left_input(const Plan *set_op)
{
	Plan *input = outerPlan(set_op);

#if PG_VERSION_NUM < 180000
	if (IsA(input, Sort))
		input = outerPlan(input);
	if (IsA(input, Append))
		input = linitial(((Append *) input)->appendplans);
#endif
	return input;
}

/* The clauses of a MERGE that act on rows which exist. Any other statement has none. */
static inline List *
compat_merge_clauses_for_old_rows(const ResultRelInfo *target)
{
#if PG_VERSION_NUM >= 170000
	return list_concat_copy(target->ri_MergeActions[MERGE_WHEN_MATCHED],
							target->ri_MergeActions[MERGE_WHEN_NOT_MATCHED_BY_SOURCE]);
#else
	return target->ri_matchedMergeAction;
#endif
}

/*
 * The clause of a MERGE that is updating a row now, or NULL if there is no telling. Before 17
 * the executor keeps no record. Its conditions are then tested again, on the rows that it has
 * tested them on, provided that they must give the same result within one statement.
 */
static inline const MergeActionState *
compat_running_merge_clause(const ModifyTableState *merge, const ResultRelInfo *target)
{
#if PG_VERSION_NUM >= 170000
	return merge->mt_merge_action;
#else
	const ListCell *cell;

	foreach(cell, target->ri_matchedMergeAction)
	{
		const MergeActionState *clause = lfirst(cell);

		if (contain_volatile_functions(clause->mas_action->qual) ||
			contain_subplans(clause->mas_action->qual))
			return NULL;
		if (ExecQual(clause->mas_whenqual, merge->ps.ps_ExprContext))
			return clause;
	}
	return NULL;
#endif
}

#endif
