# lockfence.min_standbys holds wherever the operator set it, whatever a session
# or synchronous_standby_names says.

use strict;
use warnings;

use Lockfence::Calls qw(acquire all_fail_with start_call terminate_keeper $IMPATIENT);
use Lockfence::Session;
use Lockfence::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $cluster     = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");
my $primary  = $cluster->primary;
my @standbys = $cluster->standbys;
my $admin    = Lockfence::Session->new($primary);
my $locks    = 0;

sub try_lock {
	my ($session) = @_;
	return $session->start(q{SELECT lockfence.acquire($1, 'x', '1 hour')}, 'lock ' . ++$locks);
}

sub impatient_session {
	return Lockfence::Session->new($primary, options => $IMPATIENT);
}

sub set_names {
	my ($names) = @_;
	$primary->append_conf('postgresql.conf', "synchronous_standby_names = '$names'");
	$primary->reload;
	$admin->await(q{SELECT current_setting('synchronous_standby_names') = $1}, $names);
	return;
}

sub await_min_standbys {
	my ($count) = @_;
	$admin->await(q{SELECT detail LIKE $1 FROM lockfence.health WHERE item = 'min_standbys'},
		"lockfence.min_standbys is $count%");
	return;
}

# Each caller does its best to lower the setting, and the first starts the keeper.
sub no_caller_lowers_it {
	my $zero    = "$IMPATIENT -c lockfence.min_standbys=0";
	my %callers = (
		'PGOPTIONS of a user' => Lockfence::Session->new($primary, user => 'app', options => $zero),
		'PGOPTIONS of a superuser' => Lockfence::Session->new($primary, options => $zero),
		'ALTER ROLE' => Lockfence::Session->new($primary, user => 'lowered', options => $IMPATIENT),
		'SET by a superuser' => impatient_session(),
	);
	$callers{'SET by a superuser'}->run('SET lockfence.min_standbys = 0');

	terminate_keeper($admin);
	my $first = $callers{'PGOPTIONS of a user'};
	$first->run($_)
		for q{SET lockfence.timeout = '180s'}, q{SELECT lockfence.try_acquire('taken', 'x')},
		'RESET lockfence.timeout';
	all_fail_with('LF003', map { $_ => try_lock($callers{$_}) } keys %callers);
	return;
}

$admin->run($_)
	for 'CREATE ROLE app LOGIN', 'CREATE ROLE lowered LOGIN',
	'GRANT USAGE ON SCHEMA lockfence TO app, lowered';
acquire($admin, 'taken');

subtest 'the larger of the two counts applies' => sub {
	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 2');
	sleep 1;    # the time that a change may take
	like(try_lock($admin)->finish,
		qr/^\d+$/, 'two standbys confirm, though PostgreSQL waits for one');
	$cluster->freeze($standbys[0]);
	is(try_lock(impatient_session())->finish, 'ERROR LF003', 'min_standbys = 2 with ANY 1');
	$cluster->thaw;

	set_names('ANY 2 (a, b, c)');
	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 1');
	terminate_keeper($admin);
	like(try_lock($admin)->finish, qr/^\d+$/, 'two standbys confirm');
	$cluster->freeze($standbys[0]);
	is(try_lock(impatient_session())->finish, 'ERROR LF003', 'min_standbys = 1 with ANY 2');
	$cluster->thaw;
};

# From here on both standbys stream, but neither is synchronous. The keeper
# runs as the superuser, so that role's settings are tried too.
set_names(q{});
$admin->await(q{SELECT bool_and(sync_state = 'async') FROM pg_stat_replication});
$admin->run("ALTER ROLE $_ SET lockfence.min_standbys = 0")
	for 'lowered', 'lowered IN DATABASE postgres', 'CURRENT_USER',
	'CURRENT_USER IN DATABASE postgres';

subtest "the database's owner cannot change it" => sub {
	$admin->run('ALTER DATABASE postgres OWNER TO app');
	my $owner = Lockfence::Session->new($primary, user => 'app');
	is($owner->outcome("ALTER DATABASE postgres $_"), 'ERROR 42501', $_)
		for 'SET lockfence.min_standbys = 0', 'RESET lockfence.min_standbys';

	# This passes over what the owner may not set, as the next test shows.
	$owner->run('ALTER DATABASE postgres RESET ALL');
};

subtest 'set on the database' => \&no_caller_lowers_it;

subtest 'set in the configuration file' => sub {
	$admin->run('ALTER DATABASE postgres RESET lockfence.min_standbys');
	sleep 1;    # the time that a change may take
	like(try_lock($admin)->finish, qr/^\d+$/, 'unset, it is content with an asynchronous standby');

	$primary->append_conf('postgresql.conf', 'lockfence.min_standbys = 1');
	$primary->reload;
	await_min_standbys(1);
	no_caller_lowers_it();
};

subtest "the database's value comes before the server's" => sub {
	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 0');
	terminate_keeper($admin);
	like(try_lock($admin)->finish, qr/^\d+$/, 'even when it is lower');
	$admin->run('ALTER DATABASE postgres RESET lockfence.min_standbys');
};

subtest 'set on the command line' => sub {
	$primary->adjust_conf('postgresql.conf', 'lockfence.min_standbys', undef);

	# pg_ctl restart takes the server's arguments from this file.
	my $arguments = slurp_file($primary->data_dir . '/postmaster.opts') =~ s/\n//r;
	unlink $primary->data_dir . '/postmaster.opts';
	$primary->append_conf('postmaster.opts', qq{$arguments "-c" "lockfence.min_standbys=1"});
	$primary->restart;
	$admin = Lockfence::Session->new($primary);
	no_caller_lowers_it();
};

done_testing();
