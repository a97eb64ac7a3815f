-- The labels, comments, grants and dump marks of everything in the extension.
\pset format unaligned
\pset tuples_only on
\pset null NULL
SET intervalstyle = postgres;

CREATE TEMP VIEW members AS
SELECT classid, objid
FROM pg_depend
WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
  AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'lockfence');
CREATE TEMP VIEW routines AS
SELECT pg_proc.* FROM pg_proc JOIN members ON classid = 'pg_proc'::regclass AND objid = oid;
CREATE TEMP VIEW relations AS
SELECT pg_class.* FROM pg_class JOIN members ON classid = 'pg_class'::regclass AND objid = oid;

SELECT extversion, extnamespace::regnamespace, extrelocatable
FROM pg_extension WHERE extname = 'lockfence';

-- The public signatures
SELECT proname || '(' || pg_get_function_arguments(oid) || ')', pg_get_function_result(oid)
FROM routines WHERE obj_description(oid, 'pg_proc') NOT LIKE 'internal:%' ORDER BY proname, pronargs;

-- Volatility, parallel safety, and who may call
SELECT proname, provolatile, proparallel,
       concat_ws(' ', CASE WHEN has_function_privilege('public', oid, 'EXECUTE') THEN 'public' END,
                 CASE WHEN proisstrict THEN 'strict' END, CASE WHEN prosecdef THEN 'definer' END,
                 CASE WHEN proleakproof THEN 'leakproof' END)
FROM routines ORDER BY proname, pronargs;

-- What anyone may do to each relation, and whether it is dumped
SELECT relname, relkind, relpersistence,
       (SELECT string_agg(privilege_type, ' ' ORDER BY privilege_type)
        FROM aclexplode(relacl) WHERE grantee = 0),
       oid IN (SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'lockfence')
FROM relations ORDER BY relname;

-- The views' columns
SELECT relname, string_agg(format('%s %s', attname, atttypid::regtype), ', ' ORDER BY attnum)
FROM relations JOIN pg_attribute ON attrelid = oid
WHERE relkind = 'v' GROUP BY relname ORDER BY relname;

-- The settings, whose prefix is reserved
LOAD 'lockfence';
SELECT name, boot_val, unit, context FROM pg_settings WHERE name LIKE 'lockfence.%' ORDER BY name COLLATE "C";
SET lockfence.timeuot = '1s';

-- Each of the remaining queries lists offenders, and must return nothing.

-- No comment. Row and array types take theirs from their relation.
SELECT pg_describe_object(classid, objid, 0)
FROM members
WHERE NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid, objsubid) = (classid, objid, 0))
  AND NOT EXISTS (SELECT FROM pg_type WHERE classid = 'pg_type'::regclass AND oid = objid
                                        AND (typrelid <> 0 OR typelem <> 0));

-- Outside the schema
SELECT identity FROM members, pg_identify_object(classid, objid, 0) WHERE schema <> 'lockfence';

-- Looks names up at run time, in the caller's search_path
SELECT proname
FROM routines JOIN pg_language ON pg_language.oid = prolang
WHERE lanname NOT IN ('c', 'internal') AND prosqlbody IS NULL
  AND NOT EXISTS (SELECT FROM unnest(proconfig) AS setting WHERE setting LIKE 'search\_path=%');

-- Lets an ordinary role change a relation or lock it against the keeper
SELECT relname FROM relations
WHERE CASE relkind
	WHEN 'S' THEN has_sequence_privilege('public', oid, 'USAGE, UPDATE')
	ELSE has_table_privilege('public', oid, 'DELETE, TRUNCATE, TRIGGER')
		OR has_any_column_privilege('public', oid, 'INSERT, UPDATE, REFERENCES') END;

-- Opens the schema without a GRANT
SELECT privilege FROM unnest(ARRAY['USAGE', 'CREATE']) AS privilege
WHERE has_schema_privilege('public', 'lockfence', privilege);
