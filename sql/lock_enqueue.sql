-- enqueue and withdraw, from one session.
\pset format unaligned
\pset tuples_only on
\pset null NULL
\set VERBOSITY terse
SET lockfence.timeout = '60s';
SET intervalstyle = postgres;

CREATE FUNCTION pg_temp.ask(requests jsonb) RETURNS TABLE (id text, state text, names text[], place integer, code text)
LANGUAGE sql AS 'SELECT id, state, names, place, sqlstate FROM lockfence.enqueue(requests)';

-- Every kind in one call, each with its own token and answer
SELECT * FROM pg_temp.ask('[
    {"id": "1", "holder": "h", "names": ["q/one"], "ttl": 3600},
    {"id": "2", "holder": "h", "names": ["q/a", "q/b", "q/a"], "ttl": 3600, "grace": 60},
    {"id": "3", "holder": "h", "names": ["q/one", "q/c", "q/d", "q/e"], "ttl": 3600, "count": 2},
    {"id": "4", "holder": "h", "names": ["q/doc"], "ttl": 3600, "shared": true},
    {"id": "5", "holder": "h", "names": ["q/doc"], "ttl": 3600, "max_holders": 2},
    {"id": "6", "holder": "h", "names": ["q/doc"], "shared": true, "queue": false},
    {"id": "7", "holder": "h", "names": ["q/job"], "ttl": 3600, "run": "monday"},
    {"id": "8", "holder": "h", "names": ["q/cache"], "ttl": 3600.5, "durable": false, "count": null},
    {"id": "9", "holder": "h", "names": ["q/free", "q/one"], "queue": false}]');
SELECT name, mode, max_holders, grace, dense_rank() OVER (ORDER BY token)
FROM lockfence.grants WHERE name LIKE 'q/%' ORDER BY token, name;
SELECT count(*) FROM lockfence.waiters;
SELECT detail ~ '^lock "q/one" is held: "h" holds it'
FROM lockfence.enqueue('[{"id": "9", "holder": "h", "names": ["q/free", "q/one"], "queue": false}]');
SELECT count(*) FROM lockfence.enqueue('[]');

-- A repeat finds its grant, as a blocking retry does, and a run that is complete is done
SELECT token AS set FROM lockfence.enqueue('[{"id": "2", "holder": "h", "names": ["q/b", "q/a"]}]') \gset
SELECT lockfence.acquire_all('{q/a,q/b}', 'h', request_id => '2') = :set;
SELECT lockfence.complete('q/job', 'monday', token) FROM lockfence.grants WHERE name = 'q/job';
SELECT * FROM pg_temp.ask('[{"id": "10", "holder": "h", "names": ["q/job"], "run": "monday"}]');

-- withdraw never ends a grant that has been reported, and says the same when it is repeated
SELECT id, withdrawn, token = :set FROM lockfence.withdraw('[
    {"id": "2", "holder": "h", "names": ["q/a", "q/b"]},
    {"id": "2", "holder": "h", "names": ["q/b", "q/a"], "ttl": 3600},
    {"id": "2", "holder": "other", "names": ["q/a", "q/b"]},
    {"id": "4", "holder": "h", "names": ["q/doc"]},
    {"id": "unknown", "holder": "h", "names": ["q/free"]}]');
SELECT lockfence.is_held('q/a', :set);

-- A bad field refuses its request alone, and is named
SELECT n, state, sqlstate, detail FROM lockfence.enqueue((
    SELECT jsonb_agg('{"id": "bad", "holder": "h", "names": ["q/bad"], "queue": false}' || fields ORDER BY n)
    FROM jsonb_array_elements('[
        {"id": null}, {"id": ""}, {"id": 7}, {"holder": ["h"]}, {"names": null}, {"names": []}, {"names": "a"},
        {"names": ["a", null]}, {"names": [""]}, {"names": [["a"]]}, {"ttl": "10 s"}, {"ttl": 0.001}, {"ttl": 1e400},
        {"grace": 0.5}, {"grace": 3601}, {"count": 0}, {"count": 1.5}, {"max_holders": 10001}, {"shared": 1},
        {"run": ""}, {"durable": "no"}, {"queue": 0}, {"TTL": 5}, {"ephemeral": true},
        {"shared": true, "names": ["a", "b"]}, {"shared": false, "max_holders": 2}, {"run": "r", "count": 1},
        {"run": "r", "shared": true}, {"durable": false, "run": "r"}, {"durable": false, "names": ["a", "b"]},
        {"grace": 0, "count": 1.0}]') WITH ORDINALITY AS bad (fields, n)
)) WITH ORDINALITY AS row (id, state, token, names, place, retry_in, sqlstate, detail, n);
SELECT id IS NULL, state, detail FROM lockfence.enqueue(jsonb_build_array(
    '{}'::jsonb,
    jsonb_build_object('id', repeat('i', 129), 'holder', 'h', 'names', '["q/long"]'::jsonb),
    jsonb_build_object('id', 'i', 'holder', repeat('h', 257), 'names', '["q/long"]'::jsonb),
    jsonb_build_object('id', 'i', 'holder', 'h', 'names', ARRAY[repeat('n', 513)]),
    jsonb_build_object('id', repeat('i', 128), 'holder', repeat('h', 256), 'names', ARRAY['q/' || repeat('n', 510)])));

-- So does a policy
SELECT lockfence.set_policy('q/short', max_ttl => '1 minute');
SELECT state, sqlstate, detail FROM lockfence.enqueue('[
    {"id": "p", "holder": "h", "names": ["q/short1"], "ttl": 61}, {"id": "p", "holder": "h", "names": ["q/short2"], "ttl": 60}]');
SELECT lockfence.drop_policy('q/short');

-- A grant that this transaction has released is not given again
BEGIN;
SELECT lockfence.guard('q/one', token), lockfence.release('q/one', token) FROM lockfence.grants WHERE name = 'q/one';
SELECT * FROM pg_temp.ask('[{"id": "1", "holder": "h", "names": ["q/one"]}]');
COMMIT;

-- These fail the whole call
\set VERBOSITY sqlstate
SELECT lockfence.enqueue(NULL);
SELECT lockfence.enqueue('[]', NULL);
SELECT lockfence.enqueue('[]', '-1 second');
SELECT lockfence.enqueue('{"id": "1", "holder": "h", "names": ["q/none"]}');
SELECT lockfence.enqueue('"text"');
SELECT lockfence.enqueue('null');
SELECT lockfence.enqueue('[{"id": "1", "holder": "h", "names": ["q/none"]}, []]');
SELECT lockfence.enqueue(jsonb_agg('{}'::jsonb)) FROM generate_series(1, 10001);
SELECT lockfence.enqueue(jsonb_agg(jsonb_build_object('id', i::text, 'holder', 'h', 'names', ARRAY['q/none', 'q/none' || i])))
FROM generate_series(1, 5001) AS i;
SELECT lockfence.withdraw('[1]');
SELECT count(*) FROM lockfence.locks WHERE name LIKE 'q/none%';
\set VERBOSITY default
SELECT lockfence.withdraw('[{"id": "1", "holder": "h", "names": ["q/none"]}, {"id": "2", "holder": "h"}]');

-- An id that is reused for part of its set does not hold up the call, or fail the others
SELECT * FROM pg_temp.ask('[
    {"id": "reused", "holder": "h", "names": ["q/left", "q/right"], "ttl": 3600},
    {"id": "reused", "holder": "h", "names": ["q/left"], "queue": false},
    {"id": "bystander", "holder": "h", "names": ["q/bystander"], "ttl": 3600}]');

-- The largest call
SELECT state, count(DISTINCT token) FROM lockfence.enqueue((
    SELECT jsonb_agg(jsonb_build_object('id', 'same', 'holder', 'h', 'ttl', 3600, 'names', ARRAY['q/' || i]))
    FROM generate_series(1, 10000) AS i)) GROUP BY state;
SELECT count(*) FROM (SELECT array_agg(name) AS names, array_agg(token) AS tokens FROM lockfence.grants WHERE name ~ '^q/\d') AS held,
    lockfence.release_all(names, tokens) WHERE released;

SELECT bool_and(lockfence.release(name, token)) IS NOT NULL FROM lockfence.grants WHERE name LIKE 'q/%';
SELECT lockfence.forget('q/job', 'monday');
