# A database made by an earlier commit works with this tree's library, before and after ALTER
# EXTENSION UPDATE, and ends up as a fresh install would be.  Run by `make test-upgrade FROM=commit`.
use strict;
use warnings;

use Lockfence::Release qw(output_of complete_installation store_data check_data);
use Lockfence::Test    qw(new_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

# Every member of the extension, with what an upgrade script could forget to change.
my $DEFINITIONS = <<'SQL';
SELECT pg_describe_object(d.classid, d.objid, 0), obj_description(d.objid, d.classid::regclass::name),
	pg_get_functiondef(p.oid), p.proacl, c.relacl, c.reloptions, pg_get_viewdef(c.oid),
	c.oid = ANY (e.extconfig),
	(SELECT array_agg((attname, atttypid::regtype, attnotnull, attacl) ORDER BY attnum)
	 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
	(SELECT array_agg(pg_get_indexdef(indexrelid) ORDER BY pg_get_indexdef(indexrelid))
	 FROM pg_index WHERE indrelid = c.oid)
FROM pg_extension e
JOIN pg_depend d ON d.refobjid = e.oid AND d.refclassid = e.tableoid AND d.deptype = 'e'
LEFT JOIN pg_proc p ON p.oid = d.objid AND p.tableoid = d.classid
LEFT JOIN pg_class c ON c.oid = d.objid AND c.tableoid = d.classid
WHERE e.extname = 'lockfence'
ORDER BY 1;
SQL

my $newest_release = (split /\n/, output_of(qw(git tag --list v* --merged HEAD --sort=-version:refname)))[0];
my $commit         = $ENV{LOCKFENCE_UPGRADE_FROM} || $newest_release || 'HEAD';
my $scratch        = PostgreSQL::Test::Utils::tempdir_short();

output_of(qw(git archive --prefix=source/ -o), "$scratch/source.tar", $commit);
output_of('tar', '-xf', "$scratch/source.tar", '-C', $scratch);
output_of(qw(make -j2 install -C), "$scratch/source", "DESTDIR=$scratch/root");

my $old    = new_node('old', install_path => complete_installation("$scratch/root"));
my $stored = store_data($old);
$old->stop;
$old->backup_fs_cold('stored');

for my $update (0, 1) {
	my $node = PostgreSQL::Test::Cluster->new($update ? 'updated' : 'not_updated');
	$node->init_from_backup($old, 'stored');
	$node->start;
	if ($update) {
		sql($node, 'ALTER EXTENSION lockfence UPDATE; CREATE DATABASE fresh');
		sql($node, 'CREATE EXTENSION lockfence', db => 'fresh');
		is_deeply(
			[ split /\n/, sql($node, $DEFINITIONS) ],
			[ split /\n/, sql($node, $DEFINITIONS, db => 'fresh') ],
			"updated from $commit, the extension is defined as a fresh one is"
		);
	}
	check_data($node, $stored);
	$node->stop;
}

done_testing();
