# A lock call sees the lock as it is now, whatever the caller's snapshot, and
# never causes a serialization failure. An open transaction that has made lock
# calls blocks nobody.

setup
{
	CREATE TABLE first_grant AS SELECT lockfence.acquire('job', 'first', '1 hour') AS token;
}

teardown
{
	DROP TABLE first_grant;
	DO $$ BEGIN PERFORM lockfence.force_release('job'); END $$;
}

session old
step repeatable_read	{ BEGIN ISOLATION LEVEL REPEATABLE READ; }
step serializable	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step old_renews		{ SELECT lockfence.renew('job', token) FROM first_grant; }
step old_checks		{ SELECT lockfence.is_held('job', token), (lockfence.watch('job', token, '0')).holder FROM first_grant; }
step old_releases	{ SELECT lockfence.release('job', token) FROM first_grant; }
step old_acquires	{ SELECT lockfence.try_acquire('job', 'old', '1 hour') > token AS higher FROM first_grant; }
step old_commits	{ COMMIT; }

session new
step new_releases	{ SELECT lockfence.force_release('job'); }
step new_acquires	{ SELECT lockfence.try_acquire('job', 'new', '1 hour') > token AS higher FROM first_grant; }

# The lock changes hands after the snapshot was taken.
permutation repeatable_read old_renews new_releases new_acquires old_checks old_renews old_releases old_acquires old_commits
permutation serializable old_renews new_releases new_acquires old_checks old_renews old_releases old_acquires old_commits

# It falls free after the snapshot, and the grant counts before COMMIT.
permutation repeatable_read old_checks new_releases old_acquires new_acquires old_commits
permutation serializable old_checks new_releases old_acquires new_acquires old_commits
