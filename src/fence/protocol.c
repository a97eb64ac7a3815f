/*
 * protocol.c
 *		The locking that orders the writers of one mark.
 *
 * README has the rules and the reasons. Locks are taken in this order: a
 * mark's gate, then its hold. A transaction that has the hold skips the gate.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/resowner.h"

#include "common/compat.h"
#include "fence/writers.h"
#include "fence/protocol.h"

/* The objsubid of our advisory locks. SQL can only reach 1 and 2. */
enum
{
	TABLE_HOLD = 19521,
	TABLE_GATE,
	KEY_GATE
};

static LOCKTAG
table_tag(Oid table, uint16 kind)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, table, kind);
	return tag;
}

static LOCKTAG
key_gate(MarkId id)
{
	uint64 hash = lf_mark_hash(id);
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (hash >> 32), (uint32) hash, KEY_GATE);
	return tag;
}

bool
lf_is_fence_lock(const LOCKTAG *tag)
{
	return tag->locktag_type == LOCKTAG_ADVISORY && tag->locktag_field4 >= TABLE_HOLD &&
		   tag->locktag_field4 <= KEY_GATE;
}

bool
lf_is_table_gate(const LOCKTAG *tag)
{
	return lf_is_fence_lock(tag) && tag->locktag_field4 == TABLE_GATE;
}

/* A lock belongs to the subtransaction, as the write does; a portal may fail without it. */
static bool
acquire(const LOCKTAG *tag, LOCKMODE mode, bool wait)
{
	ResourceOwner caller = CurrentResourceOwner;
	LockAcquireResult result;

	CurrentResourceOwner = CurTransactionResourceOwner;
	result = LockAcquire(tag, mode, false, !wait);
	CurrentResourceOwner = caller;
	return result != LOCKACQUIRE_NOT_AVAIL;
}

static bool
try_lock(const LOCKTAG *tag, LOCKMODE mode)
{
	return acquire(tag, mode, false);
}

static void
lock(const LOCKTAG *tag, LOCKMODE mode)
{
	(void) acquire(tag, mode, true);
}

static void
unlock(const LOCKTAG *tag, LOCKMODE mode)
{
	ResourceOwner caller = CurrentResourceOwner;

	CurrentResourceOwner = CurTransactionResourceOwner;
	(void) LockRelease(tag, mode, false);
	CurrentResourceOwner = caller;
}

static bool
is_held(const LOCKTAG *hold)
{
	return compat_lock_held_by_me(hold, ShareLock) || compat_lock_held_by_me(hold, ExclusiveLock);
}

bool
lf_is_holding(MarkId id, int64 token)
{
	LOCKTAG hold = table_tag(id.table, TABLE_HOLD);
	Mark mark = {.id = id};

	lf_mark_read(&mark);
	return mark.exists && mark.token == token &&
		   (id.key == NULL ? is_held(&hold) : mark.written_by_me || mark.locked_by_me);
}

/* False if the mark has reached the token. A subscription raises it under its row lock alone. */
static bool
write_table_mark(Mark *mark, int64 token, const LOCKTAG *hold)
{
	Assert(compat_lock_held_by_me(hold, ExclusiveLock));
	while (mark->token < token)
	{
		if (!mark->exists || mark->written_by_me ||
			lf_mark_lock(mark, LockTupleNoKeyExclusive, LockWaitBlock))
		{
			lf_mark_write(mark, token);
			return true;
		}
		CHECK_FOR_INTERRUPTS();
		lf_mark_read(mark);
	}
	return false;
}

/* Shuts out every other writer, and keeps them out if the mark is still below the token. */
static void
raise_table_mark(Mark *mark, int64 token, const LOCKTAG *hold)
{
	lock(hold, ExclusiveLock);
	lf_mark_read(mark);
	if (write_table_mark(mark, token, hold))
		return;
	if (mark->token == token)
		lock(hold, ShareLock);
	unlock(hold, ExclusiveLock);
}

/* For a transaction that has the hold, so that nobody else can be changing the mark. */
static void
move_held_table_mark(Mark *mark, int64 token, const LOCKTAG *hold)
{
	if (!mark->written_by_me)
		lf_mark_read(mark);
	if (!mark->exists || mark->token >= token)
		return;
	if (compat_lock_held_by_me(hold, ExclusiveLock))
		(void) write_table_mark(mark, token, hold);
	else
		raise_table_mark(mark, token, hold);
}

/* The usual case: nobody is raising the mark, and it equals the token. Reads it either way. */
static bool
join_table_mark_at_once(Mark *mark, int64 token, const LOCKTAG *hold)
{
	bool locked = try_lock(hold, ShareLock);

	lf_mark_read(mark);
	if (locked && mark->token != token)
		unlock(hold, ShareLock);
	return locked && mark->token == token;
}

bool
lf_hold_table_mark(Mark *mark, int64 token)
{
	LOCKTAG hold = table_tag(mark->id.table, TABLE_HOLD);
	LOCKTAG gate = table_tag(mark->id.table, TABLE_GATE);

	if (is_held(&hold))
	{
		move_held_table_mark(mark, token, &hold);
		return mark->exists;
	}
	if (join_table_mark_at_once(mark, token, &hold) || !mark->exists)
		return mark->exists;

	if (mark->token < token)
	{
		Assert(!is_held(&hold));
		lock(&gate, ExclusiveLock);
		lf_mark_read(mark);
		if (mark->token < token)
		{
			raise_table_mark(mark, token, &hold);
			if (!mark->written_by_me)
				unlock(&gate, ExclusiveLock);
			return true;
		}
		unlock(&gate, ExclusiveLock);
	}
	if (mark->token == token)
	{
		lock(&hold, ShareLock);
		lf_mark_read(mark);
	}
	return true;
}

void
lf_wait_for_raiser(Oid table, int64 token, bool may_evict)
{
	LOCKTAG hold = table_tag(table, TABLE_HOLD);
	LOCKTAG gate = table_tag(table, TABLE_GATE);

	if (is_held(&hold))
		return;
	if (!try_lock(&gate, ShareLock))
	{
		Mark mark = lf_read_floor(table);

		if (mark.token > token || (may_evict && !lf_is_token_in_use(mark.id, token)))
			return;
		lock(&gate, ShareLock);
	}
	unlock(&gate, ShareLock);
}

bool
lf_reserve_seeding(Oid table)
{
	LOCKTAG gate = table_tag(table, TABLE_GATE);
	Mark base;

	lock(&gate, ExclusiveLock);
	base = lf_read_floor(table);
	if (base.exists)
		unlock(&gate, ExclusiveLock);
	return !base.exists;
}

/* For a mark that exists. False if someone else changed it first. */
static bool
lock_mark_row(Mark *mark, int64 token)
{
	LockTupleMode mode = mark->token == token ? LockTupleShare : LockTupleNoKeyExclusive;

	if (mark->token > token)
		return true;
	if (!mark->written_by_me && !lf_mark_lock(mark, mode, LockWaitBlock))
		return false;
	if (mark->token < token)
		lf_mark_write(mark, token);
	return true;
}

/* Under the gate. False if the mark is changing; mark->writer may then say who to wait for. */
static bool
lock_or_create_key_mark(Mark *mark, int64 token)
{
	bool existed = mark->exists;
	int64 floor;

	lf_mark_peek(mark);
	if (mark->exists)
		return !TransactionIdIsValid(mark->writer) && lock_mark_row(mark, token);

	/* One scan can miss a row that is being updated, but two with the gate between cannot. */
	if (existed)
		return false;

	/* Only now: whoever has pruned this key's mark has raised the floor in the same commit. */
	floor = lf_read_floor(mark->id.table).token;
	if (token >= floor)
		lf_mark_write(mark, token);
	else
		mark->token = floor;
	return true;
}

static bool
lock_key_mark_through_gate(Mark *mark, int64 token)
{
	LOCKTAG gate = key_gate(mark->id);
	bool is_equal = mark->exists && mark->token == token;
	LOCKMODE mode = is_equal ? ShareLock : ExclusiveLock;
	bool done;

	Assert(!mark->written_by_me && !mark->locked_by_me);
	lock(&gate, mode);
	done = (is_equal && lf_mark_lock(mark, LockTupleShare, LockWaitSkip)) ||
		   lock_or_create_key_mark(mark, token);
	unlock(&gate, mode);

	if (TransactionIdIsValid(mark->writer))
		XactLockTableWait(mark->writer, NULL, NULL, XLTW_None);
	return done;
}

void
lf_hold_key_mark(Mark *mark, int64 token)
{
	for (;;)
	{
		bool skips_gate = mark->written_by_me || mark->locked_by_me || mark->token > token;

		if (skips_gate ? lock_mark_row(mark, token) : lock_key_mark_through_gate(mark, token))
			return;
		CHECK_FOR_INTERRUPTS();
		lf_mark_read(mark);
	}
}

int64
lf_raise_floor(Oid table, int64 token)
{
	for (;;)
	{
		Mark floor = lf_read_floor(table);

		if (!floor.exists)
			elog(ERROR, "table %u has no base mark", table);
		if (floor.token >= token || lock_mark_row(&floor, token))
			return floor.token;
		CHECK_FOR_INTERRUPTS();
	}
}
