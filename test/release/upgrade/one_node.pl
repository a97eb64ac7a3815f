# One server goes from each release to this version under load, through each state in docs/upgrading.md.
use strict;
use warnings;

use Lockfence::Calls   qw(acquire terminate_keeper);
use Lockfence::Client  qw(start_job use_node);
use Lockfence::Release qw(install_release releases);
use Lockfence::Test    qw(attempt doc_block new_node session sql sqlstate wait_for_sql);
use Lockfence::Upgrade qw(check_application store_application versions $VERSION_NOW);
use Lockfence::Workload;
use Test::More;

my $KEEPERS = q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'lockfence keeper' AND datname = 'app'};
my $JOB_TTL = '8s';

# Of the upgrade that is under way.
my ($release, $node, $stored);

sub in_app {
	my (@user) = @_;
	return session($node, db => 'app', map { (user => $_) } @user);
}

sub install_new_files {
	my $load     = Lockfence::Workload->start($node);
	my $old      = in_app();
	my $token    = acquire($old, 'old');
	my %attempts = (
		'a held lock' => q{SELECT lockfence.acquire('old', 'intruder')},
		'a free lock' => q{SELECT lockfence.try_acquire('free', 'intruder')},
		'a renewal'   => "SELECT lockfence.renew('old', $token)",
		'a guard'     => "SELECT lockfence.guard('old', $token)",
		'a view'      => 'TABLE lockfence.locks',
		'the update'  => 'ALTER EXTENSION lockfence UPDATE',
	);
	install_release('current', parts => [qw(library scripts)]);

	for my $what (sort keys %attempts) {
		my $result = attempt($node, $attempts{$what}, db => 'app');
		like("$result->{state} $result->{hint}", qr/^LF004 .*restart/i, "a new session is told to restart: $what");
	}
	is(sqlstate($node, 'CREATE TABLE unrelated (); DROP TABLE unrelated', db => 'app'), '00000', 'it can still change the schema');
	is($old->sqlstate('ALTER EXTENSION lockfence UPDATE'), '42883', 'an old session cannot run the update either');
	$load->await_progress;
	is($old->run($KEEPERS), 1, 'the sessions that have the old library go on, with one keeper');

	terminate_keeper($old);
	$old->run(q{SET lockfence.timeout = '2s'});
	is($old->outcome(q{SELECT lockfence.renew('old', $1)}, $token), 'ERROR LF004', 'no new keeper serves an old session');
	return;
}

sub check_old_catalog {
	is(versions($node, 'app'), "$VERSION_NOW $release", 'the catalog is as it was');
	like(sql($node, 'SELECT item, detail FROM lockfence.health WHERE NOT ok', db => 'app'),
		qr/^version[|].*ALTER EXTENSION/m, 'health asks for the update');
	is(sqlstate($node, 'BEGIN; ALTER EXTENSION lockfence UPDATE; ROLLBACK', db => 'app'), '00000', 'an update is rolled back');

	for my $call (q{acquire('free', 'early')}, "renew('job', $stored->{token})", "guard('job', $stored->{token})") {
		my $result = attempt($node, "SELECT lockfence.$call", db => 'app');
		like("$result->{state} $result->{hint}", qr/^LF004 .*ALTER EXTENSION lockfence UPDATE/, "$call names the statement to run");
	}
	is(in_app()->outcome("SELECT count(*) >= 0 FROM our_$_"), 't', "the view of $_ works") for @{ $stored->{views} };
	is(in_app()->outcome(q{SELECT token FROM lockfence.locks WHERE name = 'job'}), $stored->{token}, 'and the locks are there');
	is(sqlstate($node, 'INSERT INTO whole VALUES (49)', db => 'app'), 'LF001', 'a fence refuses a stale write');
	return;
}

sub update_under_load {
	my ($admin, $reader) = map { in_app() } 1 .. 2;
	my $load = Lockfence::Workload->start_before_update($node);

	$reader->run('BEGIN; SELECT FROM our_locks');
	my $update = in_app()->start(doc_block('docs/upgrading.md', 'sql', 'ALTER EXTENSION'));
	$admin->await('SELECT $1 = ANY (pg_blocking_pids($2))', $reader->pid, $update->pid);
	ok($update->busy, 'it waits for a transaction that has read the locks');
	$reader->run('COMMIT');
	is($update->finish, q{}, 'then it succeeds') or diag $update->error;
	is(versions($node, 'app'), "$VERSION_NOW $VERSION_NOW", 'the catalog is new');
	is($admin->run(q{SELECT ok FROM lockfence.health WHERE item = 'version'}), 't', 'and health is content');
	$load->stop('but for the want of the update');
	is($admin->outcome(q{SELECT lockfence.release(name, token) FROM lockfence.locks WHERE name = 'old'}),
		't', 'a grant from before the restart has lasted');
	return;
}

sub put_old_library_back {
	my $new   = in_app();
	my $token = acquire($new, 'new');

	sql($node, 'CREATE DATABASE not_updated');
	sql($node, "CREATE EXTENSION lockfence VERSION '$release'", db => 'not_updated');
	install_release($release, parts => ['library']);
	my $result = attempt($node, q{SELECT lockfence.acquire('any', 'intruder')}, db => 'not_updated');
	like("$result->{message} $result->{hint}", qr/ShmemIndex entry size is wrong|restart/i, 'the old library does not attach');
	is($new->outcome(q{SELECT lockfence.release('new', $1)}, $token), 't', 'the new one goes on');
	install_release('current');
	return;
}

sub remove_extension {
	my $admin = in_app();

	$admin->run('DROP VIEW ' . join q{, }, map { "our_$_" } 'holders', @{ $stored->{views} });
	$admin->run('DROP FUNCTION our_try; DROP TABLE our_log');
	is($admin->sqlstate('DROP EXTENSION lockfence'), '2BP01', 'the extension stays while a table is protected');
	$admin->run_again_if_cancelled(doc_block('docs/upgrading.md', 'sql', 'DROP EXTENSION'));

	is($admin->outcome(q{SELECT to_regnamespace('lockfence')}), 'NULL', 'nothing of it is left');
	is($admin->outcome('INSERT INTO whole VALUES (1)'), q{}, 'the tables stay, and take any write');
	$admin->await("SELECT ($KEEPERS) = 0");
	pass('the keeper exits');
	return;
}

sub check_job {
	my ($job) = @_;

	$job->await_states('[^Tt]{2}');
	is(in_app()->outcome(q{SELECT token FROM lockfence.locks WHERE name = 'graceful'}), $job->{token}, 'it goes on with its token');
	is($job->finish_command->code, 0, 'and ends well') or diag $job->err;
	return;
}

for my $from (releases()) {
	install_release($release = $from);
	$node   = new_node("from_$release", extension => 0, conf => 'log_statement = none');
	$stored = store_application($node);
	Lockfence::Workload::create_tables($node);
	is(versions($node, 'app'), "$release $release", "it begins as $release");

	# Under the release's own program.  Its lease would end before the update.
	use_node($node);
	my $job = $release ne '1.0.0' && start_job('graceful', qw(-d app --grace 10m --ttl), $JOB_TTL);

	subtest "$release: new files under a server that has used the old library" => \&install_new_files;
	$node->restart;
	subtest "$release: the new library with the old catalog" => \&check_old_catalog;
	wait_for_sql($node, "SELECT now() > pg_postmaster_start_time() + '$JOB_TTL'") if $job;
	subtest "$release: the update" => \&update_under_load;
	subtest "$release: a job with grace" => \&check_job, $job if $job;

	sql($node, q{SELECT lockfence.unprotect('ledger')}, db => 'app');
	subtest "$release: what it stored" => \&check_application, $node, 'app', $stored;
	subtest "$release: its files put back under a server that has used the new library" => \&put_old_library_back;
	subtest "$release: removal" => \&remove_extension;
	$node->stop;
}

done_testing();
