-- What each lock call returns, in one session, with leases too long to end.
\pset format unaligned
\pset tuples_only on
\pset null NULL

-- A grant, as the view shows it.
SELECT lockfence.acquire('billing', 'worker-a', '1 hour') AS a \gset
SELECT name, holder, token = :a, owner = current_user, expires_at - acquired_at,
       expires_in BETWEEN '50 minutes' AND '1 hour', waiters
FROM lockfence.locks WHERE name = 'billing';
SELECT lockfence.is_held('billing', :a);

-- One holder: the holder's text is only a label.
\set VERBOSITY sqlstate
SELECT lockfence.acquire('billing', 'worker-b');
SELECT lockfence.acquire('billing', 'worker-a');
SELECT lockfence.acquire('billing', 'worker-b', wait => '20 ms');
CALL lockfence.wait_for('billing', 'worker-b', wait => '0');
CALL lockfence.wait_for('billing', 'worker-b', wait => '20 ms');
SELECT lockfence.try_acquire('billing', 'worker-b'),
       lockfence.try_acquire('billing', 'worker-a'),
       lockfence.try_acquire('billing', 'worker-b', wait => '20 ms'),
       lockfence.try_acquire('billing', 'worker-b', durable => false);
\set VERBOSITY default

-- The refusal names the holder and the time left.
\set VERBOSITY terse
SELECT lockfence.acquire('billing', 'worker-b');
\set VERBOSITY default
DO $$
DECLARE
	detail text;
BEGIN
	PERFORM lockfence.acquire('billing', 'worker-b');
EXCEPTION WHEN lock_not_available THEN
	GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
	RAISE NOTICE '%', regexp_replace(detail, '3[0-6]\d\d', 'about 3600');
END $$;

-- One sequence serves every lock, and a token is good for its own lock only.
SELECT lockfence.try_acquire('payroll', 'worker-b', '1 hour') AS b \gset
SELECT :b > :a;
SELECT lockfence.is_held('billing', wrong), lockfence.renew('billing', wrong),
       lockfence.release('billing', wrong), lockfence.force_release('billing', wrong)
FROM unnest(ARRAY[:b, :a - 1, 0, -1, 9223372036854775807]) AS wrong;
SELECT lockfence.is_held('unknown', :a), lockfence.renew('unknown', :a),
       lockfence.release('unknown', :a), lockfence.force_release('unknown');
SELECT lockfence.is_held('billing', :a), lockfence.is_held('payroll', :b);

-- A renewal counts from now, and never shortens the lease.
SELECT expires_at AS first_end FROM lockfence.locks WHERE name = 'billing' \gset
SELECT lockfence.renew('billing', :a);
SELECT expires_at > :'first_end', expires_in <= '1 hour', token = :a,
       acquired_at = :'first_end'::timestamptz - interval '1 hour'
FROM lockfence.locks WHERE name = 'billing';
SELECT lockfence.renew('billing', :a, '5 hours');
SELECT expires_at AS long_end FROM lockfence.locks WHERE name = 'billing' \gset
SELECT lockfence.renew('billing', :a, '10 ms'), lockfence.renew('billing', :a);
SELECT expires_at = :'long_end', expires_in BETWEEN '4 hours' AND '5 hours'
FROM lockfence.locks WHERE name = 'billing';

-- A release ends the grant for good.
SELECT lockfence.release('billing', :a);
SELECT lockfence.is_held('billing', :a), lockfence.renew('billing', :a),
       lockfence.release('billing', :a), lockfence.force_release('billing');
SELECT count(*) FROM lockfence.locks WHERE name = 'billing';
CALL lockfence.wait_for('billing', 'worker-c', '1 hour') \gset c_
SELECT :c_token > :b, lockfence.release('billing', :a), lockfence.is_held('billing', :c_token);

-- force_release ends one token's grant, or whoever's.
SELECT lockfence.force_release('billing', :c_token), lockfence.force_release('payroll');
SELECT lockfence.is_held('billing', :c_token), lockfence.renew('payroll', :b);

-- With min_hold the token dies now, and the lock stays closed.
SELECT lockfence.acquire('cron', 'machine-1', '1 hour') AS cron \gset
SELECT lockfence.release('cron', :cron, min_hold => '2 hours');
SELECT token, expires_at - acquired_at FROM lockfence.locks WHERE name = 'cron';
SELECT lockfence.is_held('cron', :cron), lockfence.renew('cron', :cron),
       lockfence.release('cron', :cron), lockfence.try_acquire('cron', 'machine-2');
SELECT * FROM lockfence.watch('cron', :cron, '1 hour');
\set VERBOSITY sqlstate
SELECT lockfence.acquire('cron', 'machine-2');
\set VERBOSITY default
SELECT lockfence.force_release('cron', :cron - 1), lockfence.try_acquire('cron', 'machine-2');
SELECT lockfence.force_release('cron', :cron);

-- A min_hold that has already passed holds nothing.
SELECT lockfence.release('cron', lockfence.acquire('cron', 'machine-2', '1 hour'), '0');
SELECT lockfence.release('cron', lockfence.acquire('cron', 'machine-3', '1 hour'), '1 us');
SELECT count(*) FROM lockfence.locks WHERE name = 'cron';

-- watch answers at once when the state differs, else at the end of its wait.
SELECT lockfence.acquire('leader', 'node-1', '1 hour') AS leader \gset
SELECT token = :leader, holder FROM lockfence.watch('leader', NULL, '1 hour');
SELECT token = :leader, holder FROM lockfence.watch('leader', :a, '1 hour');
SELECT token = :leader, holder FROM lockfence.watch('leader', :leader, '0');
SELECT token = :leader, holder FROM lockfence.watch('leader', :leader, '20 ms');
SELECT lockfence.release('leader', :leader);
SELECT * FROM lockfence.watch('leader', :leader, '1 hour');
SELECT * FROM lockfence.watch('leader', NULL, '20 ms');

-- A retry gets the same token, with its lease renewed.
SELECT lockfence.acquire('retried', 'worker-a', '1 hour', request_id => 'r1') AS r \gset
SELECT expires_at AS first_end FROM lockfence.locks WHERE name = 'retried' \gset
SELECT lockfence.acquire('retried', 'worker-a', '1 hour', request_id => 'r1') = :r,
       lockfence.try_acquire('retried', 'worker-a', '10 ms', request_id => 'r1') = :r;
CALL lockfence.wait_for('retried', 'worker-a', '1 hour', request_id => 'r1') \gset again_
SELECT :again_token = :r, expires_at > :'first_end' FROM lockfence.locks WHERE name = 'retried';

-- Another id, no id or another holder is not a retry.
SELECT lockfence.try_acquire('retried', 'worker-a', request_id => 'r2'),
       lockfence.try_acquire('retried', 'worker-a', request_id => 'R1'),
       lockfence.try_acquire('retried', 'worker-a', request_id => 'r'),
       lockfence.try_acquire('retried', 'worker-a', request_id => 'r11'),
       lockfence.try_acquire('retried', 'worker-a'),
       lockfence.try_acquire('retried', 'worker-b', request_id => 'r1');

-- The id lives only as long as the grant, and does not open a min_hold.
SELECT lockfence.release('retried', :r);
SELECT lockfence.acquire('retried', 'worker-a', '1 hour', request_id => 'r1') AS r2 \gset
SELECT :r2 > :r, lockfence.release('retried', :r2, '1 hour');
SELECT lockfence.try_acquire('retried', 'worker-a', request_id => 'r1');
SELECT lockfence.force_release('retried');

-- A grant that is not durable behaves like any other.
SELECT lockfence.acquire('cache', 'worker-a', '1 hour', durable => false) AS quick \gset
SELECT :quick > :r2, lockfence.try_acquire('cache', 'worker-b'), lockfence.is_held('cache', :quick),
       lockfence.renew('cache', :quick), lockfence.release('cache', :quick);
SELECT lockfence.acquire('cache', 'worker-b', '1 hour') AS durable \gset
SELECT :durable > :quick, lockfence.release('cache', :durable);

-- advance_tokens raises the counter and never lowers it.
SELECT lockfence.advance_tokens(:durable + 5000) AS counter \gset
SELECT :counter >= :durable + 5000, lockfence.advance_tokens(0) >= :counter;
SELECT lockfence.acquire('advanced', 'worker-a', '1 hour') AS high \gset
SELECT :high > :counter, lockfence.release('advanced', :high);

-- The default lease is ten seconds.
SELECT lockfence.acquire('default', 'worker-a') > :high;
SELECT expires_at - acquired_at FROM lockfence.locks WHERE name = 'default';
SELECT lockfence.force_release('default');
