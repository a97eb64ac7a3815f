\echo Use "ALTER EXTENSION lockfence UPDATE" to load this file. \quit

-- Fails with LF004 while the server still runs the previous library, whose keeper could not read
-- what follows.
SELECT FROM lockfence.read_stats();

-- The rights on these are their users' business. The last part of this script sees to the others.
SELECT set_config('lockfence_update.earlier_relations', array_agg(oid)::text, true)
FROM pg_class WHERE relnamespace = 'lockfence'::regnamespace;
