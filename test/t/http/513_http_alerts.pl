# The probes and /metrics while things go wrong, and the alert rules on what /metrics then gives.
use strict;
use warnings;

use Cwd qw(abs_path);
use File::Temp;
use JSON::PP                qw(encode_json);
use Lockfence::Client       qw(freeze_node thaw_nodes);
use Lockfence::Serve        qw(answer_on outcome promtool_complaints write_private);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(command_ok slurp_file);
use Test::More;

my $node      = new_node('main');
my $database  = $node->connstr('postgres');
my $directory = File::Temp->newdir;
my $SECRET    = 'correct-horse-battery-staple';
my $FAILURES  = 'lockfence_serve_requests_total{code="503"}';
my $server    = Lockfence::Serve->start($database);
my $guarded   = Lockfence::Serve->start($database, '--secret-file', write_private("$directory/secret", $SECRET));
my %scrape;

sub probe {
	my ($front, $path) = @_;
	return answer_on($front->send_raw("GET $path HTTP/1.1\r\nHost: pod.example:8432\r\nConnection: close\r\n\r\n"));
}

subtest 'all is well' => sub {
	for my $path (qw(/healthz /livez)) {
		is(probe($_, $path)->{content}, '{"status": "ok"}', "$path takes any Host, and no secret") for $server, $guarded;
		is(outcome($server->request(GET => $path, undef, Origin => 'null')), '403 forbidden', 'but no Origin');
	}
	is(outcome(probe($server,  '/metrics')), '403 forbidden',    'the metrics keep the check of the Host');
	is(outcome(probe($guarded, '/metrics')), '401 unauthorized', 'and the secret');
	is(outcome(probe($guarded, $_)), '401 unauthorized', "and so does $_") for qw(/livez/../metrics /livez/ /healthz%2F);

	$server->hold('held');
	$server->acquire('held') for 1 .. 2;
	my $waiter = $server->queue('held');
	$scrape{well} = wait_until('one waits', sub { my $now = $server->metrics; $now->{lockfence_serve_waiters} == 1 && $now->{lockfence_serve_clients} == 2 && $now });
	close $waiter or BAIL_OUT("close: $!");
	is_deeply(
		{ map { /^lockfence_serve_requests_total\{code="(\d+)"/ ? ($1 => $scrape{well}{$_}) : () } keys %{ $scrape{well} } },
		{ 201 => 1, 409 => 2, 503 => 0 },
		'the requests about locks are counted, and no others');
	is($scrape{well}{lockfence_up}, 1, 'the database is up');
	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 0);
};

subtest 'a probe tells a stranger nothing' => sub {
	sql($node, 'CREATE DATABASE bare; CREATE ROLE powerless LOGIN');
	sql($node, 'CREATE DATABASE old');
	sql($node, q{CREATE EXTENSION lockfence VERSION '1.1.0'}, db => 'old');
	for my $fault (qw(dbname=bare dbname=old dbname=missing user=powerless)) {
		my $front = Lockfence::Serve->start("$database $fault");
		my $told  = probe($front, '/healthz');
		is(outcome($told) . ": $told->{json}{detail}", '503 no-database: see the log of lockfence serve', $fault);
		is($front->metrics->{lockfence_up}, 0, 'and the database is not up');
		$front->stop;
	}
};

# The server gives the keeper an hour, so whatever waited for it would time the test out.
subtest 'a frozen keeper' => sub {
	my $patient = Lockfence::Serve->start("$database options='-c lockfence.timeout=1h'", qw(--timeout 1h));
	my $hasty   = Lockfence::Serve->start("$database options='-c lockfence.timeout=1s'", qw(--timeout 1h));
	my $token   = $patient->hold('frozen');
	my $keeper = sql($node, q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'lockfence keeper' AND datname = 'postgres'});

	kill 'STOP', $keeper;
	my $stuck = $patient->send_in_turn("GET /healthz HTTP/1.0\r\n\r\n");
	my @renewals = map { $patient->send_in_turn($patient->raw_request(PUT => '/v1/locks/frozen', { token => $token, seconds => 600 + $_ })) } 1 .. 10;
	is(outcome(probe($hasty,   '/healthz')), '503 no-database', '/healthz fails once the call does');
	is(outcome(probe($patient, '/livez')),   '200',             '/livez waits for nothing');
	$scrape{frozen} = wait_until('the metrics tell', sub { my $now = $patient->metrics; !$now->{'lockfence_health_ok{item="keeper"}'} && $now });
	is($scrape{frozen}{lockfence_up}, 1, 'nor do the metrics, though renewals have filled the pool');
	kill 'CONT', $keeper;
	is_deeply([ map { answer_on($_)->{status} } $stuck, @renewals ], [ (200) x 11 ], 'it recovers');
	$_->stop for $patient, $hasty;
};

subtest 'a probe that hangs after one has failed' => sub {
	sql($node, 'CREATE ROLE probing LOGIN; GRANT USAGE ON SCHEMA lockfence TO probing; ALTER ROLE probing NOLOGIN');
	my $front   = Lockfence::Serve->start("$database user=probing options='-c lockfence.timeout=1h'", qw(--timeout 20s));
	my $blocker = session($node);
	my $calls   = q{SELECT count(*) FROM pg_stat_activity WHERE usename = 'probing' AND state = 'active'};

	wait_until('the first probe has failed', sub { $front->output =~ /requests will fail/ });
	$blocker->run('ALTER ROLE probing LOGIN');
	my $keeper = $blocker->run(q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'lockfence keeper' AND datname = 'postgres'});
	kill 'STOP', $keeper;
	is(outcome(probe($front, '/healthz')), '503 no-database', 'does not keep its caller waiting') for 1 .. 2;
	$blocker->await("SELECT ($calls) = 1");
	unlike($front->output, qr/did not answer in time/, 'while it goes on');
	kill 'CONT', $keeper;
	ok(wait_until('it passes', sub { probe($front, '/healthz')->{status} == 200 }), 'and its success ends the failure');
	is($front->stop, 0, 'the server exits cleanly');
};

subtest 'a silent database' => sub {
	my $front = Lockfence::Serve->start($database, qw(--timeout 2s));
	my $awake = freeze_node($node);
	is($front->metrics->{lockfence_up}, 0, 'is not up');
	thaw_nodes();
	$front->stop;
};

subtest 'a table that stays locked' => sub {
	my $front   = Lockfence::Serve->start("$database application_name=scraper", qw(--timeout 2s));
	my $blocker = session($node);

	wait_until('the server is ready', sub { probe($front, '/healthz')->{status} == 200 });
	$blocker->run('BEGIN; LOCK lockfence.runs');
	is($front->metrics->{lockfence_up}, 0, 'fails a scrape') for 1 .. 2;
	wait_for_sql($node, q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'scraper' AND wait_event_type = 'Lock'}, 0);
	pass('and they leave no sessions behind, to use up max_connections');
	$blocker->run('ROLLBACK');
	$front->stop;
};

subtest 'a database that is away' => sub {
	$node->stop;
	is(outcome(probe($guarded, '/healthz')), '503 no-database',  'the server is not ready');
	is(outcome(probe($guarded, '/livez')),   '200',              'but alive');
	is(outcome(probe($guarded, '/metrics')), '401 unauthorized', 'its metrics stay closed');
	is(outcome($server->acquire('x')),       '503 no-database',  'a request fails');

	$scrape{away} = $server->metrics;
	is("@{ $scrape{away} }{ 'lockfence_up', $FAILURES }", '0 1', 'the metrics say both');
	is(promtool_complaints($server->request(GET => '/metrics')->{content}), q{}, 'in a form that Prometheus reads');

	my %names = map { s/\{.*//r => 1 } keys %{ $scrape{away} };
	is_deeply([ sort map { /`(\w+)`/g } slurp_file('docs/http.md') =~ /^\| (`lockfence_[^|]*)/mg ], [ sort keys %names ], 'the manual lists them');
	ok($names{$_}, "a rule's $_ is among them") for slurp_file('docs/alerts.yml') =~ /\b(lockfence_serve_\w+)/g;

	$node->start;
	is($server->metrics->{lockfence_up}, 1, 'it comes up again');
};

# A target's series over twenty minutes.  It gives one scrape, then from the fifth minute another or none.
# The test's own server is not sound, so only the health of its keeper is kept.
sub target {
	my ($job, $instance, $before, $after, %values) = @_;
	my %names = (%{ $before // {} }, %{ $after // {} });
	my @series;

	$values{up} //= ($before ? 1 : 0) . 'x4 ' . ($after ? 1 : 0) . 'x15';
	for my $name (grep { !/^lockfence_health_ok(?!\{item="keeper")/ } keys %names) {
		my ($old, $new) = map { $_ && $_->{$name} } $before, $after;
		$values{$name} //= (defined $old ? "${old}x4 " : '_x5 ') . (defined $new ? "${new}x15" : 'stale');
	}
	for my $name (sort keys %values) {
		my ($metric, $labels) = $name =~ /^(\w+)\{?(.*?)\}?$/;
		push @series, { series => qq[$metric\{job="$job",instance="$instance",$labels}], values => $values{$name} };
	}
	return @series;
}

sub fires {
	my ($what, $expected, @series) = @_;
	my @alerts = map { /(\w+) ?(\w*)/ && { labels => qq({alertname="Lockfence$1"@{[ $2 && qq(,instance="$2") ]}}), value => 1 } } @{$expected};
	my $query  = { expr => 'count by (alertname, instance) (ALERTS{alertstate="firing"})', eval_time => '20m', exp_samples => \@alerts };
	my $test   = { interval => '1m', input_series => \@series, promql_expr_test => [$query] };

	write_private("$directory/test.yml", encode_json({ rule_files => [ abs_path('docs/alerts.yml') ], tests => [$test] }));
	return command_ok([ qw(promtool test rules), "$directory/test.yml" ], "$what: " . (join(', ', @{$expected}) || 'nothing'));
}

subtest 'the rules, beside a target that is well' => sub {
	my ($well, $away) = @scrape{qw(well away)};
	my $exported = { map { $_ => $well->{$_} } grep { !/^lockfence_(?:up|serve)/ } keys %{$well} };
	my @sound    = target(pods => a => $well, $well);

	fires('both are well',               [],                  @sound, target(pods => b => $exported, $exported));
	fires('a database is away',          ['Down b'],          @sound, target(pods => b => $well, $away));
	fires('a keeper is frozen',          ['Unhealthy b'],     @sound, target(pods => b => $well, $scrape{frozen}));
	fires('away for a minute',           [],                  @sound, target(pods => b => $well, $well, lockfence_up => '1x18 0 0'));
	fires('a server has died',           ['MetricsAbsent b'], @sound, target(pods => b => $well, undef));
	fires('one that had no database',    ['MetricsAbsent b'], @sound, target(pods => b => $away, undef));
	fires('one never started',           ['MetricsAbsent b'], @sound, target(lockfence => b => undef, undef));
	fires("an exporter's database",      ['MetricsAbsent b'], @sound, target(pods => b => $exported, {}));
	fires('a pod was replaced',          [],                  @sound, target(lockfence => b => $well, undef, up => '1x4 stale'));
	fires("another's target is down",    [],                  @sound, target(pods => b => {}, undef));
	fires('requests keep failing',       ['RequestsFail b'],  @sound, target(pods => b => $well, $well, $FAILURES => '0x9 1+1x10'));
	fires('they failed in one failover', [],                  @sound, target(pods => b => $well, $well, $FAILURES => '0x17 500x2'));
	fires('or in one that is long over', [],                  @sound, target(pods => b => $well, $well, $FAILURES => '0x12 500x7'));
	fires('a file is refused',           ['FilesRefused b'],  @sound, target(pods => b => $well, { %{$well}, lockfence_serve_reload_failed => 1 }));
	fires('the only target has died', ['MetricsAbsent b'], target(pods => b => $well, undef));
	fires('its database is away',     ['Down b'],          target(pods => b => $well, $away));
	fires('there is no target',       ['MetricsAbsent'],   target(pods => b => {}, {}));
};

$_->stop for $server, $guarded;
done_testing();
