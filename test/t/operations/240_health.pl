# The health view notices each unsound setting, and only that one. A role with
# nothing but USAGE on the schema reads it.

use strict;
use warnings;

use IPC::Run;
use Lockfence::Calls qw(acquire);
use Lockfence::Session;
use Lockfence::Test qw(new_node sql);
use Lockfence::Cluster;
use Test::More;

my $FAILING =
	q{SELECT coalesce(string_agg(item, ' '), '') FROM lockfence.health WHERE ok IS NOT TRUE OR detail IS NULL};

# Flushing is slow and beside the point, so servers start without it.
sub configure {
	my ($node, %settings) = @_;
	$node->append_conf('postgresql.conf', "$_ = '$settings{$_}'") for keys %settings;
	$node->reload;
	return;
}

# Waits until exactly these items are not ok, and checks their details.
sub reports {
	my ($node, $description, @expected) = @_;
	my %detail = @expected;
	my @items  = grep { !ref } @expected;
	my $reader = Lockfence::Session->new($node, user => 'monitor');
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	ok(eval { $reader->await("SELECT ($FAILING) = \$1", "@items"); 1 }, $description)
		or diag $reader->outcome('SELECT * FROM lockfence.health');
	like(detail($node, $_), $detail{$_}, "... and $_ says what to change") for @items;
	return;
}

sub detail {
	my ($node, $item) = @_;
	return Lockfence::Session->new($node, user => 'monitor')
		->run('SELECT detail FROM lockfence.health WHERE item = $1', $item);
}

sub admin_session {
	my ($node) = @_;
	my $admin = Lockfence::Session->new($node, options => '-c synchronous_commit=local');
	$admin->run($_)
		for 'CREATE ROLE monitor LOGIN',
		'GRANT USAGE ON SCHEMA lockfence TO monitor';
	return $admin;
}

subtest 'a single server' => sub {
	my $node  = new_node('single');
	my $admin = admin_session($node);
	reports($node, 'fsync is off', fsync => qr/Set fsync = on/);
	configure($node, fsync => 'on');
	reports($node, 'a sound single server is all ok');
	like(
		detail($node, 'synchronous_standbys'),
		qr/single server.*not the loss of its disk/,
		'and says what it risks'
	);
	is(
		$admin->outcome(
			q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'}),
		'0',
		'reading the view starts no keeper'
	);
	is(
		$admin->outcome('BEGIN READ ONLY') . $admin->outcome($FAILING) . $admin->outcome('COMMIT'),
		q{},
		'and writes nothing'
	);

	$admin->run($_)
		for 'CREATE TABLE report (fence_token bigint)', q{SELECT lockfence.protect('report')};
	reports($node, 'a protected table');
	$admin->run('ALTER TABLE report DISABLE TRIGGER ALL');
	reports($node, 'its triggers are disabled', fences => qr/on: report\. Enable/);
	$admin->run('DROP TABLE report');

	$admin->run(q{UPDATE pg_extension SET extversion = '0.9' WHERE extname = 'lockfence'});
	reports($node, 'the SQL objects are older', version => qr/version 0\.9.*ALTER EXTENSION/);
	$admin->run(
		q{UPDATE pg_extension SET extversion = (lockfence.health_facts()).library_version
                  WHERE extname = 'lockfence'}
	);

	# The logical replication launcher takes one slot.
	configure($node, max_worker_processes => 1);
	$node->restart;
	reports($node, 'no worker slot is free', worker_slot => qr/Raise max_worker_processes/);
	configure($node, max_worker_processes => 2);
	$node->restart;
	reports($node, 'one is free');
	acquire(Lockfence::Session->new($node), 'job');
	reports($node, 'the keeper has taken the last one');
	is(detail($node, 'worker_slot'), 'The keeper is running.', '... and runs');
	sql($node, 'CREATE DATABASE other');
	like(
		sql(
			$node,
			q{CREATE EXTENSION lockfence; SELECT ok, detail FROM lockfence.health WHERE item = 'worker_slot'},
			db => 'other'
		),
		qr/^t\|.*takes turns/,
		'another database can take turns with it'
	);
	$node->stop('immediate');
};

my $cluster     = Lockfence::Cluster->new;
my $primary  = $cluster->primary;
my @standbys = $cluster->standbys;
my $admin    = admin_session($primary);
configure($_, fsync => 'on') for $cluster->nodes;

sub set_names {
	my ($names) = @_;
	configure($primary, synchronous_standby_names => $names);
	return;
}

subtest 'standbys come and go' => sub {
	$cluster->catch_up;
	reports($_, 'the documented settings are all ok on ' . $_->name) for $cluster->nodes;
	like(detail($primary, 'majority'), qr/on 2 of 3 nodes/, 'two of three confirm');

	$cluster->cut_off($standbys[0]);
	reports($standbys[0], 'a standby is cut off', standbys_connected => qr/Check primary_conninfo/);
	$admin->await('SELECT count(*) = 1 FROM pg_stat_replication');
	reports($primary, 'the primary can do without it');
	like(
		detail($primary, 'standbys_connected'),
		qr/1 streaming, 1 required\. If one stops/,
		'... but has no spare'
	);
	$cluster->cut_off($standbys[1]);
	reports(
		$primary,
		'but not without both',
		standbys_connected => qr/0 streaming, 1 required.*Start the standbys/
	);
	$cluster->follow(@standbys);
};

subtest 'unsound settings' => sub {
	set_names('ANY 1 (a, b, c, d, e)');
	reports(
		$primary,
		'two nodes of five confirm',
		majority => qr/only 2 of 5 nodes.*Require 2 standbys/
	);
	set_names('ANY 2 (a, b, c, d, e)');
	reports($primary, 'the automatic rule keeps only one of two', min_standbys => qr/is -1.*min_standbys = 2/);
	acquire($admin, 'job');
	set_names(q{});
	reports($primary, 'the names are emptied', synchronous_standbys => qr/has had a synchronous standby/);
	configure($standbys[0], synchronous_standby_names => q{});
	reports($standbys[0], 'a standby would still wait for another');
	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 1');
	reports(
		$primary, 'a synchronous standby is required',
		synchronous_standbys => qr/lock calls fail/,
		standbys_connected   => qr/0 streaming/
	);
	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 0');
	reports($primary, 'none is', synchronous_standbys => qr/second holder/);
	reports(
		$standbys[0],
		'a standby would be on its own',
		synchronous_standbys => qr/Set it here too/
	);
	set_names('ANY 1 (a, b, c)');
	reports(
		$primary,
		'min_standbys is 0',
		min_standbys => qr/ALTER DATABASE postgres SET lockfence.min_standbys = 1/
	);

	my $pretender = Lockfence::Session->new($primary, options => '-c lockfence.min_standbys=1');
	is($pretender->outcome($FAILING), 'min_standbys', "a session's value does not count");
	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 1');
};

subtest 'pg_receivewal' => sub {
	my $receiver = IPC::Run::start(
		[
			'pg_receivewal',       '--synchronous', '--no-loop', '--directory',
			$primary->archive_dir, '-d',            $primary->connstr . ' application_name=archiver'
		],
		'2>',
		\my $messages
	);
	$admin->await('SELECT count(flush_lsn) = 3 FROM pg_stat_replication');
	reports($primary, 'is harmless while the standbys are named');
	set_names('ANY 2 (*)');
	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 2');
	reports(
		$primary,
		'but counts under *',
		promotable_standbys => qr/"archiver" \(pid \d+\)\. List only/
	);
	$receiver->kill_kill;
	reports($primary, 'until it has gone');
};

done_testing();
