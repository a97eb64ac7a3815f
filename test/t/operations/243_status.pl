# lockfence status tries a confirmation and shows overdue jobs, and the commands that read
# views can read a standby's.

use strict;
use warnings;

use JSON::PP          qw(decode_json);
use Lockfence::Client qw(lockfence);
use Lockfence::Cluster;
use Lockfence::Test qw(session sql wait_for_sql);
use Test::More;

my $cluster  = Lockfence::Cluster->new(conf => "lockfence.timeout = '1h'");
my $primary  = $cluster->primary;
my @standbys = $cluster->standbys;
my $all      = $cluster->connstr . ' user=monitor';

sql($primary, <<~'SQL');
	CREATE ROLE monitor LOGIN;
	ALTER ROLE monitor SET default_transaction_read_only = on;
	GRANT USAGE ON SCHEMA lockfence TO monitor;
	SELECT lockfence.acquire('job', 'worker-a', '1 hour');
	SELECT lockfence.force_release('ended', lockfence.acquire('ended', 'worker-b', '1 hour'));
	SQL
for my $node ($cluster->nodes) {
	$node->append_conf('postgresql.conf', 'fsync = on');
	$node->reload;
	wait_for_sql($node, 'SELECT bool_and(ok) FROM lockfence.health');
}

sub failing_items {
	my ($status) = @_;
	return join "\n", map { "$_->{item}: $_->{detail}" } grep { !$_->{ok} } @{ decode_json($status->out) };
}

subtest 'the confirmation' => sub {
	my $status = lockfence(qw(status --json -d), $all);
	is($status->code . $status->err . failing_items($status), 0, 'all is well');

	$cluster->freeze(@standbys);
	is(sql($primary, 'SELECT bool_and(ok) FROM lockfence.health'), 't', 'health cannot see that standbys hang');
	$status = lockfence(qw(status --json -d), $all);
	is($status->code, 1, 'status can');
	like(failing_items($status), qr/\Aconfirmation: Lock calls fail with LF003: \N*quorum\N*\z/, 'and says what failed');
	like(
		lockfence(qw(status -d), "$all options=-clockfence.timeout=200ms")->out,
		qr/^confirmation +NO +Lock calls fail/m,
		'in the table too'
	);
	$cluster->thaw;
	is(lockfence(qw(status -d), $all)->code, 0, 'until they are back');

	sql($primary, 'REVOKE EXECUTE ON FUNCTION lockfence.ping FROM PUBLIC');
	$status = lockfence(qw(status -d), $all);
	is($status->code, 0, 'a role that may not try still gets the verdict of health');
	like($status->err, qr/no confirmation was tried.*lockfence[.]ping/, 'with a warning');
};

subtest 'overdue jobs' => sub {
	sql($primary, <<~'SQL');
		GRANT EXECUTE ON FUNCTION lockfence.ping TO PUBLIC;
		SELECT lockfence.expect_run(name, '1 second') FROM unnest(ARRAY['late', E'ne"v\\er\n\x1b[2J']) AS name;
		SELECT lockfence.expect_run('in time', '1 day');
		SELECT lockfence.finish('late', 'monday', token), lockfence.release('late', token)
		FROM lockfence.acquire_once('late', 'monday', 'worker-c', '1 hour');
		SELECT lockfence.fail('late', 'tuesday', token, NULL) FROM lockfence.acquire_once('late', 'tuesday', 'worker-c', '1 hour');
		SQL
	$cluster->catch_up;
	wait_for_sql($primary, 'SELECT count(*) FROM lockfence.jobs WHERE overdue', 2);

	my $overdue = 'Overdue: a run should complete every 00:00:01.';
	for my $conninfo ($all, $standbys[0]->connstr('postgres') . ' user=monitor') {
		my $status = lockfence(qw(status --json --standby -d), $conninfo);
		is($status->code, 1, 'an overdue job is not ok, on the primary or a standby');
		is(
			failing_items($status) =~ s/\d{4}-\S+Z/TIME/r,
			qq{job:late: $overdue The last was "monday", at TIME. Failed attempts since: 1.\n}
			  . qq{job:ne"v\\er\n\e[2J: $overdue None has yet. Failed attempts: 0.},
			'each is an item'
		);
	}
	like(lockfence(qw(status -d), $all)->out, qr/^\Qjob:ne"v\er\n\x1b[2J\E +NO +Overdue/m, 'the table escapes its name');
	is(lockfence(qw(status --no-jobs -d), $all)->code, 0, 'a probe can leave them out');

	my $blocker = session($primary);
	$blocker->run('BEGIN; LOCK lockfence.expected_jobs');
	like(failing_items(lockfence(qw(status --json -d), "$all options=-clock_timeout=200ms")),
		qr/\Ajobs: \N*lock timeout[.]\z/, 'jobs that cannot be read do not pass for sound');
	$blocker->run('ROLLBACK');

	sql($primary, 'REVOKE SELECT ON lockfence.jobs FROM PUBLIC');
	my $status = lockfence(qw(status -d), $all);
	like($status->code . $status->err, qr/\A0\N*no job was checked\N*lockfence[.]jobs\n\z/, 'a role that may not read them is warned');

	sql($primary, 'SELECT lockfence.expect_run(name, NULL) FROM lockfence.jobs; GRANT SELECT ON lockfence.jobs TO PUBLIC');
};

subtest 'with only a standby' => sub {
	my $one = $standbys[0]->connstr('postgres') . ' user=monitor';
	$cluster->catch_up;

	for my $case ([ list => qr/^job +worker-a /m ], [ history => qr/ ended +worker-b / ],
		[ runs => qr/ late +tuesday +worker-c /], [ status => qr/This is a standby, and it is streaming/ ]) {
		my ($command, $view) = @{$case};
		my ($plain, $asked) = map { lockfence($command, '-d', $one, @{$_}) } [], ['--standby'];

		is($plain->code, 69, "$command exits with 69");
		is($asked->code, 0,  'unless it has --standby');
		like($_->out, $view, 'it shows the view') for $plain, $asked;
		like($_->err, qr/port ${\ $standbys[0]->port}, is a standby/, 'and says whose it is') for $plain, $asked;
	}
	is(lockfence(qw(list --standby -d), $all)->err, q{}, 'the primary is preferred');
	is(lockfence(qw(watch job --standby -d), $one)->code, 64, 'watch has no such option');
	my $release = lockfence(qw(release --force job -d), $one);
	is($release->code . $release->out, 69, 'and release takes no standby');

	$cluster->stop($primary);
	wait_for_sql($_, q{SELECT NOT ok FROM lockfence.health WHERE item = 'standbys_connected'}) for @standbys;
	my $status = lockfence(qw(status --json --standby -d), $all);
	is($status->code, 1, 'a standby whose primary is down is not ok');
	like(failing_items($status), qr/\Astandbys_connected: \N*not streaming\N*\z/, 'for that reason');

	$cluster->stop(@standbys);
	my $none = lockfence(qw(list --standby -d), $all);
	is($none->code . $none->out, 69, 'with no node at all, --standby changes nothing');
};

done_testing();
