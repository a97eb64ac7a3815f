# prune_marks beside writers. Key 1 is at 5 and key 2 at 7. Nobody is evicted here.

setup
{
	DO $$BEGIN
		EXECUTE format('ALTER DATABASE %I SET lockfence.evict_after = -1', current_database());
	END$$;
	CREATE TABLE t (id int, fence_token bigint);
	INSERT INTO t VALUES (1, 5), (2, 7);
	DO $$BEGIN PERFORM lockfence.protect('t', per => 'id'); END$$;
}

teardown
{
	DROP TABLE t;
	DO $$BEGIN
		EXECUTE format('ALTER DATABASE %I RESET lockfence.evict_after', current_database());
	END$$;
}

session owner
step begin			{ BEGIN; }
step begin_ser		{ BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$BEGIN PERFORM 1; END$$; }
step prune			{ SELECT lockfence.prune_marks('t', 10); }
step commit			{ COMMIT; }
step rollback		{ ROLLBACK; }
step pause			{ DO $$BEGIN PERFORM pg_advisory_lock(1); END$$; }
step resume			{ DO $$BEGIN PERFORM pg_advisory_unlock(1); END$$; }
step marks			{ SELECT key, token FROM lockfence.marks ORDER BY key; }

session writer
step w_begin		{ BEGIN; }
step w_begin_rr		{ BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$BEGIN PERFORM 1; END$$; }
step w_begin_ser	{ BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$BEGIN PERFORM 1; END$$; }
step w_1_at_5		{ INSERT INTO t VALUES (1, 5); }
step w_2_at_6		{ INSERT INTO t VALUES (2, 6); }
step w_2_at_9		{ INSERT INTO t VALUES (2, 9); }
step w_2_at_20		{ INSERT INTO t VALUES (2, 20); }
step w_3_at_20		{ INSERT INTO t VALUES (3, 20); }
step w_3_then_2		{ INSERT INTO t SELECT id, 6 FROM unnest(ARRAY[3, 2]) AS id
					  WHERE id = 3 OR pg_advisory_xact_lock(id - 1) IS NOT NULL; }
step w_commit		{ COMMIT; }

session other
step o_prune		{ SELECT lockfence.prune_marks('t', 6); }
step o_2_at_8		{ INSERT INTO t VALUES (2, 8); }

# An old snapshot hides no floor, and a statement that has read the old one reads it again.
permutation w_begin_rr prune w_2_at_6 w_commit
permutation w_begin_ser prune w_2_at_6 w_commit
permutation pause w_3_then_2 prune resume

# Nor does it hide a mark from the one who prunes.
permutation begin_ser w_2_at_9 prune commit o_2_at_8 marks

# It waits for no writer, and leaves the marks that they hold.
permutation w_begin w_1_at_5 prune w_1_at_5 w_commit marks
permutation w_begin w_2_at_9 prune o_2_at_8 w_commit marks

# Only the writers of pruned keys wait for it.
permutation begin prune w_3_at_20 w_2_at_20 commit marks
permutation begin prune w_1_at_5 commit
permutation begin prune w_1_at_5 rollback

# Two at once leave the higher floor.
permutation begin prune o_prune commit marks
