# The HTTP server on a database whose extension is still at 1.0.0, and through its update.
use strict;
use warnings;

use File::Temp;
use Lockfence::Serve qw(outcome promtool_complaints write_private);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node      = new_node('main', extension => 0);
my $directory = File::Temp->newdir;
my $CREATE    = q{CREATE EXTENSION lockfence VERSION '1.0.0'; GRANT USAGE ON SCHEMA lockfence TO app};
sql($node, "CREATE ROLE app; $CREATE");

my $server = Lockfence::Serve->start($node->connstr('postgres'),
	'--credentials-file' => write_private("$directory/credentials", 'app the-secret-of-app'));
my $app = $server->with_secret('the-secret-of-app');
my %NEW = (grace => 60, shared => \1, max_holders => 2, run => 'r');

sub counters {
	my $text = $app->request(GET => '/metrics')->{content};
	is(promtool_complaints($text), q{}, 'the metrics are sound');
	return { $text =~ /^\# TYPE (\w+) counter\n\1 (\d+)$/mg };
}

subtest 'everything of 1.0.0 works' => sub {
	my $token = $app->hold('old', wait => 90, shared => \0);

	cmp_ok($app->renew('old', $token)->{json}{expires_in}, '>', 0, 'renewing');
	is("@{ $app->inspect('old')->{json}{grants}[0] }{qw(token mode owner grace)}", "$token exclusive app 0", 'GET');
	is(outcome($app->release('old', $token)), '204',           'releasing');
	is(outcome($app->renew('old', $token)),   '409 lock-lost', 'losing');
	is(counters()->{lockfence_grants_total},  1,               'counting');
	unlike(slurp_file($node->logfile), qr/ERROR/, 'with no error in the database');
};

subtest 'a new field names the version' => sub {
	for my $field (sort keys %NEW) {
		for my $wait (0, 90) {
			my $answer = $app->acquire('new', $field => $NEW{$field}, wait => $wait);
			like(outcome($answer) . " $answer->{json}{detail}", qr/^501 needs-update "$field" needs lockfence 1\.1\.0/, $field);
		}
	}
	my $token = $app->hold('new');
	like($app->complete('new', $token, 'r')->{json}{detail}, qr/^"complete" needs lockfence 1\.1\.0/, 'complete');
	is(outcome($app->release('new', $token)), '204', 'and nothing was taken or released');
};

subtest 'the server follows the update' => sub {
	my $token  = $app->hold('through');
	my $before = counters();
	sql($node, 'ALTER EXTENSION lockfence UPDATE');
	my $after = counters();

	is(scalar(grep { defined $after->{$_} } keys %{$before}), 9, 'each counter keeps its name');
	is(outcome($app->renew('through', $token)),      '200', 'a grant lives on');
	is(outcome($app->acquire($_, $_ => $NEW{$_})), '201', "$_ works") for sort keys %NEW;
};

subtest 'and a return to 1.0.0' => sub {
	sql($node, "DROP EXTENSION lockfence; $CREATE");
	is(outcome($app->acquire('again', grace => 60)), '501 needs-update', 'grace is not ignored');
	$app->hold('again');
	is(outcome($app->inspect('again')), '200', 'and no request fails');
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
