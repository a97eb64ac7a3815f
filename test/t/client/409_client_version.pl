# The program on a database whose extension has another major version, directly and through a pooler.
use strict;
use warnings;

use JSON::PP          qw(decode_json);
use Lockfence::Client qw(:all);
use Lockfence::Serve  qw(outcome);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
my ($major) = lockfence('--version')->out =~ /(\d+)/;
my $next    = $major + 1;
my $NEEDS   = qr/needs version $major of the lockfence extension/;
my $UPDATE  = qr/ALTER EXTENSION lockfence UPDATE;/;
use_node($node);

my $pooler_directory = start_pooler($node, 'pool_mode = transaction');

# Those that would wait or retry are given longer than the test's patience.
sub every_command_says {
	my ($pattern, $conninfo) = @_;

	for my $command (['list'], ['history'], ['runs'], [qw(forget a b)], [qw(watch a)], [qw(release --force a)], [qw(run a -- echo ran)],
		[qw(run -w 1h --grace 1m a -- echo ran)])
	{
		my ($name, @arguments) = @{$command};
		my $run = lockfence($name, '-d', $conninfo, @arguments);
		like($run->code . $run->out . $run->err, qr/\A69lockfence: this program $pattern\n\z/, "@{$command}");
	}
	return;
}

sub status_of {
	my ($conninfo) = @_;
	my $status = lockfence(qw(status --json -d), $conninfo);
	return { map { $_->{item} => $_ } @{ decode_json($status->out) } };
}

for my $case ([ '1.0.0', 'directly', $node->host ], [ '1.1.0', 'through PgBouncer', $pooler_directory ]) {
	my ($version, $way, $socket) = @{$case};
	my $db       = 'has_' . $version =~ tr/./_/r;
	my $conninfo = "host=$socket dbname=$db";

	subtest "$version, $way" => sub {
		sql($node, "CREATE DATABASE $db");
		sql($node, "CREATE EXTENSION lockfence VERSION '$version'", db => $db);
		every_command_says(qr/$NEEDS, and the database has \Q$version\E\n.*$UPDATE/, $conninfo);

		my $items = status_of($conninfo);
		ok($items->{fsync} && !$items->{version}{ok}, 'status shows the health');
		ok(!$items->{jobs}, 'misses no jobs');
		like($items->{program}{detail}, qr/$NEEDS.*$UPDATE/, 'and what the program needs');

		my $server = Lockfence::Serve->start($conninfo);
		for my $wait (0, 3600) {
			my $answer = $server->acquire('a', grace => 60, wait => $wait);
			like(outcome($answer) . " $answer->{content}", qr/^501 needs-update .*$NEEDS/, "serve refuses, with a wait of $wait");
		}
		is(outcome($server->request(GET => '/healthz')), '503 no-database', 'and is unhealthy');
		like($server->output, $UPDATE, 'its log has the statement');

		sql($node, 'ALTER EXTENSION lockfence UPDATE', db => $db);
		is($server->hold('a', grace => 60), 1, 'it grants once the database is updated');
		is(outcome($server->request(GET => '/healthz')), '200', 'and is healthy');
		$server->stop;
		is(lockfence(qw(run -d), $conninfo, qw(b -- echo ran))->out, "ran\n", 'run runs');
		ok(!status_of($conninfo)->{program}, 'and status has no more to add');
	};
}

sub pretend_version {
	my ($version) = @_;
	sql($node, "UPDATE pg_extension SET extversion = '$version' WHERE extname = 'lockfence'");
	return;
}

subtest 'later versions' => sub {
	pretend_version("$major.12.3");
	is(lockfence('list')->code, 0, 'another minor version is fine');

	pretend_version("$next.0.0");
	every_command_says(qr/$NEEDS, and the database has $next[.]0[.]0\n.*install version $next of the lockfence program/, 'postgres');

	pretend_version("${major}0.0.0");
	is(lockfence('list')->code, 69, 'the whole number counts');
};

done_testing();
