# The chaos run's power cut loses what was written and not flushed, and nothing else.
use strict;
use warnings FATAL => 'all';

use FindBin qw($RealBin);
use lib "$RealBin/../../chaos/lib";

use Chaos::Machine;
use Lockfence::Cluster;
use Lockfence::Session;
use Test::More;

my $cluster = Lockfence::Cluster->new(
	node_class => 'Chaos::Machine',
	setup => 'CREATE TABLE notes (note text)',
	conf => 'autovacuum = off');
my $primary = $cluster->primary;
$cluster->stop($cluster->standbys);

sub notes_after
{
	my ($crash, $fsync) = @_;
	my $session = Lockfence::Session->new($primary, options => '-c synchronous_commit=local');
	$session->run($_) for 'TRUNCATE notes', "ALTER SYSTEM SET fsync = $fsync", 'SELECT pg_reload_conf()';
	$session->await(q{SELECT current_setting('fsync') = $1}, $fsync);
	$session->run(q{INSERT INTO notes VALUES ('before')});
	$session->run('CHECKPOINT');

	$primary->set_disk('losing power') if $crash eq 'power cut';
	$session->run(q{INSERT INTO notes VALUES ('last')});
	$cluster->kill_nodes($primary);
	$primary->lose_unflushed_writes;
	$cluster->start($primary);
	return Lockfence::Session->new($primary)->run('SELECT note FROM notes ORDER BY 1');
}

is(notes_after('power cut', 'on'), "before\nlast", 'a flushed commit survives a power cut');
is(notes_after('kill -9', 'off'), "before\nlast", 'a commit that was only written survives kill -9');
is(notes_after('power cut', 'off'), 'before', 'but not a power cut');

done_testing();
