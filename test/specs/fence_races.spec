# Overlapping transactions at a fence whose mark is 5. Each race is run on a whole-table fence and
# on a per-key one, which lock in different ways. Nobody is evicted here.

setup
{
	DO $$BEGIN
		EXECUTE format('ALTER DATABASE %I SET lockfence.evict_after = -1', current_database());
	END$$;
	CREATE TABLE t (id int, tenant int, fence_token bigint);
	INSERT INTO t VALUES (1, 1, 5), (2, 1, 5), (3, 2, 5);
}

teardown
{
	DROP TABLE t;
	DO $$BEGIN
		EXECUTE format('ALTER DATABASE %I RESET lockfence.evict_after', current_database());
	END$$;
}

session owner
step whole			{ DO $$BEGIN PERFORM lockfence.protect('t'); END$$; }
step per_key		{ DO $$BEGIN PERFORM lockfence.protect('t', per => 'tenant'); END$$; }
step by_hand		{ CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token'); }
step snapshot		{ BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$BEGIN PERFORM 1; END$$; }
step reset_to_5		{ DO $$BEGIN PERFORM lockfence.reset_fence('t', 5); END$$; }
step commit			{ COMMIT; }
step highest		{ SELECT max(token) AS mark, (SELECT max(fence_token) FROM t) FROM lockfence.marks; }

session old
step old_begin		{ BEGIN; }
step old_begin_rr	{ BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$BEGIN PERFORM 1; END$$; }
step old_begin_ser	{ BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$BEGIN PERFORM 1; END$$; }
step old_write_4	{ INSERT INTO t VALUES (0, 1, 4); }
step old_write_5	{ INSERT INTO t VALUES (0, 1, 5); }
step old_write_7	{ INSERT INTO t VALUES (0, 1, 7); }
step old_other_key	{ INSERT INTO t VALUES (0, 2, 5); }
step old_new_key	{ INSERT INTO t VALUES (0, 3, 5); }
step old_savepoint	{ SAVEPOINT s; }
step old_undo		{ ROLLBACK TO s; }
step old_commit		{ COMMIT; }

session peer
step peer_write_5	{ INSERT INTO t VALUES (0, 1, 5); }

session new
step new_begin		{ BEGIN; }
step new_begin_ser	{ BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$BEGIN PERFORM 1; END$$; }
step new_write_6	{ INSERT INTO t VALUES (0, 1, 6); }
step new_update_2	{ UPDATE t SET fence_token = 6 WHERE id = 2; }
step new_new_key	{ INSERT INTO t VALUES (0, 3, 6); }
step new_raise		{ DO $$BEGIN PERFORM lockfence.raise_fence('t', 6); END$$; }
step new_read		{ SELECT count(*) FROM t; }
step new_savepoint	{ SAVEPOINT s; }
step new_undo		{ ROLLBACK TO s; }
step new_commit		{ COMMIT; }
step new_rollback	{ ROLLBACK; }

session second
step second_begin	{ BEGIN; }
step second_write_6	{ INSERT INTO t VALUES (0, 1, 6); }
step second_update_2	{ UPDATE t SET fence_token = 6 WHERE id = 2; }
step second_commit	{ COMMIT; }

session third
step third_write_6	{ INSERT INTO t VALUES (0, 1, 6); }

# A successor waits for a writer that has passed, so the older token commits first.
permutation whole old_begin old_write_5 new_write_6 old_commit old_write_5
permutation per_key old_begin old_write_5 new_write_6 old_commit old_write_5

# An old snapshot hides no mark.
permutation whole old_begin_rr new_write_6 old_write_5 old_commit
permutation per_key old_begin_rr new_write_6 old_write_5 old_commit
permutation whole old_begin_ser new_write_6 old_write_5 old_commit
permutation per_key old_begin_ser new_write_6 old_write_5 old_commit

# Nor does it keep a transaction from raising a mark that has changed since.
permutation whole old_begin_ser new_write_6 old_write_7 old_commit highest
permutation per_key old_begin_ser new_write_6 old_write_7 old_commit highest

# The old token waits to see whether the new one commits.
permutation whole new_begin new_write_6 old_write_5 new_commit
permutation per_key new_begin new_write_6 old_write_5 new_commit
permutation whole new_begin new_write_6 old_write_5 new_rollback
permutation per_key new_begin new_write_6 old_write_5 new_rollback
permutation whole new_begin new_savepoint new_write_6 old_write_5 new_undo new_commit
permutation per_key new_begin new_savepoint new_write_6 old_write_5 new_undo new_commit

# One that is stale either way does not.
permutation whole new_begin new_write_6 old_write_4 new_commit
permutation per_key new_begin new_write_6 old_write_4 new_commit

# A rollback to a savepoint gives up only what came after it.
permutation whole old_begin old_write_5 old_savepoint old_write_7 old_undo peer_write_5 new_write_6 old_commit
permutation per_key old_begin old_write_5 old_savepoint old_write_7 old_undo peer_write_5 new_write_6 old_commit

# Equal tokens run side by side, but queue behind a successor, unless they have passed already.
permutation whole old_begin old_write_5 peer_write_5 new_write_6 peer_write_5 old_write_5 old_commit
permutation per_key old_begin old_write_5 peer_write_5 new_write_6 peer_write_5 old_write_5 old_commit

# Several bring the new token at once: no deadlock, and side by side once it has committed.
permutation whole old_begin old_write_5 new_begin new_write_6 second_begin second_write_6 third_write_6 old_commit new_commit second_commit
permutation per_key old_begin old_write_5 new_begin new_write_6 second_begin second_write_6 third_write_6 old_commit new_commit second_commit

# A writer that has passed goes on to a higher token ahead of those who wait for it.
permutation whole old_begin old_write_5 new_write_6 old_write_7 old_commit
permutation per_key old_begin old_write_5 new_write_6 old_write_7 old_commit

# An UPDATE waits for the raiser before it locks a row that the raiser may want.
permutation whole new_begin new_write_6 second_update_2 new_update_2 new_commit

# After raise_fence, the new holder reads everything that the old one will ever write.
permutation whole old_begin old_write_5 new_raise old_commit new_read old_write_5

# Keys do not wait for each other, nor make serializable transactions fail.
permutation per_key old_begin_ser new_begin_ser old_other_key new_write_6 old_new_key new_commit old_commit

# Two bring a key that has no mark yet.
permutation per_key new_begin new_new_key old_new_key new_commit
permutation per_key new_begin new_new_key old_new_key new_rollback
permutation per_key old_begin old_new_key new_new_key old_commit

# Two are the first to write through a trigger made by hand.
permutation by_hand new_begin new_write_6 old_write_5 new_commit
permutation by_hand new_begin new_write_6 old_write_4 new_rollback

# protect and reset_fence wait for writers, and see their rows whatever the snapshot.
permutation snapshot old_begin old_write_7 whole old_commit commit highest
permutation whole snapshot old_begin old_write_7 reset_to_5 old_commit commit highest
