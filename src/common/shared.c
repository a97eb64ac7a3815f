/*
 * shared.c
 *		Shared memory, without shared_preload_libraries.
 *
 * A library loaded after server start cannot reserve shared memory, but a few
 * bytes fit in the server's slack, unless others have used that up. They hold the
 * handle of a dynamic area, which is pinned, so that it lasts until the server stops. A process
 * maps it on first use and keeps it. AddinShmemInitLock guards the root.
 *
 * Once new files are installed, two versions of this library can meet in one
 * server, and must never share memory. The root keeps its name and size for
 * good, and starts with a layout number. That of 1.0.0 had another size.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/errors.h"
#include "common/monotonic.h"
#include "common/shared.h"

/* Raise it in any release that changes a shared structure, or the meaning of one. */
#define LAYOUT 3
#define ROOT_SIZE 256

typedef struct Root
{
	uint32 layout;
	int tranche;
	bool has_area;
	dsa_handle area;
	dshash_table_handle tables[LF_TABLE_COUNT];
	bool has_clock;
	int64 clock_offset;
} Root;

StaticAssertDecl(sizeof(Root) <= ROOT_SIZE, "the root must keep its size");

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static Root *root;
static dsa_area *area;
static dshash_table *tables[LF_TABLE_COUNT];
static LfInstall *latest_state[LF_TABLE_COUNT];

/* ShmemInitStruct has two errors: for want of memory, and for a root of another size. */
static Root *
find_root(bool *found)
{
	Root *volatile address = NULL;
	volatile bool lacks_memory = false;

	PG_TRY();
	{
		address = ShmemInitStruct("lockfence", ROOT_SIZE, found);
	}
	PG_CATCH();
	{
		lacks_memory = geterrcode() == ERRCODE_OUT_OF_MEMORY;
		FlushErrorState();
	}
	PG_END_TRY();
	if (lacks_memory)
		ereport(
			ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of shared memory for lockfence"),
			errdetail(
				"Something else has used up the server's spare shared memory before lockfence was first used."),
			errhint(
				"Restart the server. Adding lockfence to shared_preload_libraries keeps this from happening again."));
	if (address != NULL && !*found)
		*address = (Root){.layout = LAYOUT, .tranche = LWLockNewTrancheId()};
	return address;
}

static void
request_root(void)
{
	if (next_request_hook != NULL)
		next_request_hook();
	RequestAddinShmemSpace(ROOT_SIZE);
}

/* No other process runs yet. */
static void
make_root(void)
{
	bool found = true;

	if (next_startup_hook != NULL)
		next_startup_hook();
	(void) find_root(&found);
}

void
lf_shared_reserve(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_root;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = make_root;
}

static void
attach(void)
{
	MemoryContext caller_context = MemoryContextSwitchTo(TopMemoryContext);
	dsa_area *attached;
	bool found = true;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	root = find_root(&found);
	if (root == NULL || root->layout != LAYOUT)
		ereport(ERROR, errcode(ERRCODE_LF_NO_KEEPER),
				errmsg("another version of the lockfence library is in use on this server"),
				errdetail("This session has loaded version %s, which cannot work beside it.",
						  LOCKFENCE_VERSION),
				errhint("Restart the server to finish the upgrade."));
	LWLockRegisterTranche(root->tranche, "lockfence");

	if (root->has_area)
		attached = dsa_attach(root->area);
	else
	{
		attached = dsa_create(root->tranche);
		dsa_pin(attached);
		root->area = dsa_get_handle(attached);
		root->has_area = true;
	}
	dsa_pin_mapping(attached);
	area = attached;
	LWLockRelease(AddinShmemInitLock);
	MemoryContextSwitchTo(caller_context);
}

dsa_area *
lf_shared_area(void)
{
	if (area == NULL)
		attach();
	return area;
}

void
lf_shared_init_lock(LWLock *lock)
{
	(void) lf_shared_area();
	LWLockInitialize(lock, root->tranche);
}

dshash_table *
lf_shared_table(LfSharedTable which, size_t key_size, size_t entry_size)
{
	MemoryContext caller_context;
	dshash_parameters parameters;

	if (tables[which] != NULL)
		return tables[which];

	(void) lf_shared_area();
	parameters = compat_dshash_parameters(key_size, entry_size, root->tranche);
	caller_context = MemoryContextSwitchTo(TopMemoryContext);
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	if (DsaPointerIsValid(root->tables[which]))
		tables[which] = dshash_attach(area, &parameters, root->tables[which], NULL);
	else
	{
		tables[which] = dshash_create(area, &parameters, NULL);
		root->tables[which] = dshash_get_hash_table_handle(tables[which]);
	}
	LWLockRelease(AddinShmemInitLock);
	MemoryContextSwitchTo(caller_context);
	return tables[which];
}

void *
lf_shared_state(LfSharedTable which, LfInstall install, size_t size,
				void (*initialize)(void *state))
{
	LfInstall *state = latest_state[which];
	dshash_table *table;
	bool found;

	if (state != NULL && state->database == install.database && state->leases == install.leases)
		return state;

	table = lf_shared_table(which, sizeof(LfInstall), size);
	state = dshash_find_or_insert(table, &install, &found);
	if (!found)
	{
		memset(state + 1, 0, size - sizeof(LfInstall));
		initialize(state);
	}
	dshash_release_lock(table, state);
	latest_state[which] = state;
	return state;
}

int64
lf_shared_clock_offset(void)
{
	static bool known;

	if (!known)
	{
		(void) lf_shared_area();
		LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
		if (!root->has_clock)
			root->clock_offset = GetCurrentTimestamp() - lf_monotonic_now();
		root->has_clock = true;
		LWLockRelease(AddinShmemInitLock);
		known = true;
	}
	return root->clock_offset;
}
