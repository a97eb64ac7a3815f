/*
 * containers.c
 *		Stands in for List and the pairing heap.
 */
#include "postgres.h"

#include "lib/pairingheap.h"
#include "nodes/pg_list.h"

static List *
insert_cell(List *list, NodeTag type, int position, ListCell cell)
{
	if (list == NIL)
	{
		list = palloc(sizeof(List));
		*list = (List){.type = type, .max_length = 4, .elements = palloc(4 * sizeof(ListCell))};
	}
	if (list->length == list->max_length)
	{
		list->max_length *= 2;
		list->elements = repalloc(list->elements, list->max_length * sizeof(ListCell));
	}
	memmove(&list->elements[position + 1], &list->elements[position],
			(list->length++ - position) * sizeof(ListCell));
	list->elements[position] = cell;
	return list;
}

List *
list_insert_nth(List *list, int pos, void *datum)
{
	return insert_cell(list, T_List, pos, (ListCell){.ptr_value = datum});
}

List *
lappend(List *list, void *datum)
{
	return list_insert_nth(list, list_length(list), datum);
}

List *
list_insert_nth_int(List *list, int pos, int datum)
{
	return insert_cell(list, T_IntList, pos, (ListCell){.int_value = datum});
}

List *
lappend_int(List *list, int datum)
{
	return list_insert_nth_int(list, list_length(list), datum);
}

bool
list_member_int(const List *list, int datum)
{
	for (int i = 0; i < list_length(list); i++)
	{
		if (list_nth_int(list, i) == datum)
			return true;
	}
	return false;
}

List *
list_delete_nth_cell(List *list, int n)
{
	memmove(&list->elements[n], &list->elements[n + 1], (--list->length - n) * sizeof(ListCell));
	if (list->length > 0)
		return list;
	list_free(list);
	return NIL;
}

List *
list_delete_last(List *list)
{
	return list_delete_nth_cell(list, list->length - 1);
}

void
list_free(List *list)
{
	if (list == NIL)
		return;
	pfree(list->elements);
	pfree(list);
}

void
list_free_deep(List *list)
{
	for (int i = 0; i < list_length(list); i++)
		pfree(list_nth(list, i));
	list_free(list);
}

void
list_sort(List *list, list_sort_comparator cmp)
{
	if (list != NIL)
		qsort(list->elements, list->length, sizeof(ListCell),
			  (int (*)(const void *, const void *)) cmp);
}

/* The heap is a sorted list. */
pairingheap *
pairingheap_allocate(pairingheap_comparator compare, void *arg)
{
	pairingheap *heap = palloc(sizeof(pairingheap));

	*heap = (pairingheap){.ph_compare = compare, .ph_arg = arg};
	return heap;
}

void
pairingheap_add(pairingheap *heap, pairingheap_node *node)
{
	pairingheap_node **link = &heap->ph_root;

	while (*link != NULL && heap->ph_compare(*link, node, heap->ph_arg) > 0)
		link = &(*link)->next_sibling;
	node->next_sibling = *link;
	*link = node;
}

pairingheap_node *
pairingheap_first(pairingheap *heap)
{
	return heap->ph_root;
}

void
pairingheap_remove(pairingheap *heap, pairingheap_node *node)
{
	pairingheap_node **link = &heap->ph_root;

	while (*link != node)
		link = &(*link)->next_sibling;
	*link = node->next_sibling;
}
