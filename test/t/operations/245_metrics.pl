# The metrics view, what postgres_exporter makes of it, and the alert rules.

use strict;
use warnings;

use Cwd        qw(abs_path);
use File::Temp qw(tempdir);
use HTTP::Tiny;
use JSON::PP qw(decode_json encode_json);
use Lockfence::Client;
use Lockfence::Serve qw(promtool_complaints);
use Lockfence::Server;
use Lockfence::Test         qw(doc_block free_port wait_until);
use PostgreSQL::Test::Utils qw(append_to_file command_ok slurp_file);
use Test::More;

my $PAGE   = 'docs/monitoring.md';
my $server = Lockfence::Server->new;
$server->run('CREATE ROLE monitor LOGIN; GRANT USAGE ON SCHEMA lockfence TO monitor');
my $monitor = $server->session(user => 'monitor');

# The values by name, and by label where there is one.
sub samples {
	my $rows = decode_json($monitor->run('SELECT json_agg(metrics) FROM lockfence.metrics'));
	return { map { join(q{ }, $_->{name}, values %{ $_->{labels} }) => $_->{value} } @{$rows} };
}

# The same, from Prometheus's text format.
sub parse_samples {
	my ($text) = @_;
	my %samples;
	while ($text =~ /^(lockfence_\w+)(\{.*\})? (\S+)$/gm) {
		my ($name, $labels, $value) = ($1, $2 // q{}, $3);
		my @label = map { s/\\(.)/$1 eq 'n' ? "\n" : $1/ger } $labels =~ /[{,](?:item|le|name)="((?:[^"\\]|\\.)*)"/;
		$samples{ join q{ }, $name, @label } = 0 + $value;
	}
	return \%samples;
}

# Each job's overdue and failures.
my %JOBS = (plain => [ 0, 0 ], q{a"b\\n\\} => [ 0, 2 ], qq{x"\} 1\nlockfence_locks 7\r\e[2J} => [ 1, 1 ]);

sub job_samples {
	my ($samples) = @_;
	my @names = map { /^lockfence_job_overdue (.*)/s } keys %{$samples};
	return { map { $_ => [ @{$samples}{ "lockfence_job_overdue $_", "lockfence_job_failures $_" } ] } @names };
}

subtest 'the view' => sub {
	my $idle = samples();
	is_deeply([ @{$idle}{ map { "lockfence_$_" } qw(locks waiters longest_wait_seconds) } ], [ 0, 0, 0 ], 'starts at zero');
	is_deeply([ @{$idle}{ map { "lockfence_health_ok $_" } qw(fsync clock) } ], [ 0, 1 ], 'has the health items');

	my %token  = map { $_ => $server->hold($_) } 1 .. 20;
	my $waiter = $server->enqueue(1, 'next');
	wait_until('the call has waited', sub { samples()->{lockfence_longest_wait_seconds} > 0.3 });
	my $busy = samples();
	is("@{$busy}{qw(lockfence_locks lockfence_waiters)}", '20 1', 'counts the locks and the waiters');
	is(keys %{$busy}, keys %{$idle}, 'in no more samples');

	$server->release(1, $token{1});
	$waiter->finish;
	my $now   = samples();
	my $stats = decode_json($monitor->run('SELECT to_json(stats) FROM lockfence.stats'));
	is($now->{"lockfence_${_}_total"}, $stats->{$_}, "has the counter of $_") for sort keys %{$stats};

	is($now->{'lockfence_wait_seconds_bucket 0.25'}, 0, 'the wait is in no bucket that is too short');
	is($now->{lockfence_wait_seconds_count},         1, 'but is counted');
	cmp_ok($now->{lockfence_wait_seconds_sum},      '>',  0.3, 'with its length');
	cmp_ok($now->{lockfence_confirm_seconds_count}, '>=', 22,  'so is each confirmation');
	for my $histogram (map { "lockfence_${_}_seconds" } qw(confirm wait)) {
		my @buckets = split /\n/, $monitor->run('SELECT value FROM lockfence.metrics WHERE name = $1', "${histogram}_bucket");
		is_deeply(\@buckets, [ sort { $a <=> $b } @buckets ], "$histogram has rising buckets");
		is($now->{"${histogram}_bucket +Inf"}, $now->{"${histogram}_count"}, 'and the last has every call');
	}
};

subtest 'jobs' => sub {
	my $fail = q{SELECT lockfence.fail($1, 'r', token, NULL) FROM lockfence.acquire_once($1, 'r', 'h', '1 hour')};
	$server->run($fail, 'not expected');
	for my $name (keys %JOBS) {
		my ($overdue, $failures) = @{ $JOBS{$name} };
		$server->run('SELECT lockfence.expect_run($1, $2)', $name, $overdue ? '1 second' : '1 day');
		$server->run($fail, $name) for 1 .. $failures;
	}
	$server->await('SELECT bool_or(overdue) FROM lockfence.jobs');
	is_deeply(job_samples(samples()), \%JOBS, 'the view has those that are expected');

	my $http = Lockfence::Serve->start($server->node->connstr('postgres'));
	my $text = $http->request(GET => '/metrics')->{content};
	is_deeply(job_samples(parse_samples($text)), \%JOBS, 'serve keeps their names intact');
	is(promtool_complaints($text), q{}, 'in a form that Prometheus reads');
	$http->stop;
};

subtest 'postgres_exporter' => sub {
	my $port     = free_port();
	my $conninfo = $server->node->connstr('postgres') =~ s/'//gr;
	my $exporter = Lockfence::Client::shell(
		'exec env ' . doc_block($PAGE, 'sh') =~ s/dbname=app/$conninfo sslmode=disable/r =~ s/9187/$port/r);
	my $client = HTTP::Tiny->new(no_proxy => '127.0.0.1');
	my $scrape = sub {
		my $answer = $client->get("http://127.0.0.1:$port/metrics");
		return $answer->{success} && $answer->{content};
	};
	my $text = wait_until('the exporter answers', $scrape);

	is_deeply(parse_samples($text), samples(), 'gives every sample of the view') or diag $exporter->err;
	like($text, qr/^pg_exporter_last_scrape_error 0$/m, 'without an error');

	$server->run('REVOKE SELECT ON lockfence.jobs FROM PUBLIC');
	$text = $scrape->();
	is_deeply(job_samples(parse_samples($text)), {}, 'a role that may not read the jobs gets none');
	like($text, qr/^lockfence_locks\b.*^pg_exporter_last_scrape_error 0$/ms, 'but all the rest');
	$server->run('GRANT SELECT ON lockfence.jobs TO PUBLIC');
	$exporter->signal('TERM')->code;
};

subtest 'the alert rules' => sub {
	my $rules   = slurp_file('docs/alerts.yml');
	my @alerts  = $rules =~ /- alert: (\w+)/g;
	my %metrics = map { (split)[0] => 1 } keys %{ samples() };

	command_ok([qw(promtool check rules --lint-fatal docs/alerts.yml)], 'promtool accepts them');

	# test/t/http/513_http_alerts.pl has the metrics that serve adds, and their rules.
	ok($metrics{$_}, "$_ is in the view") for $rules =~ /\b(lockfence_(?!up\b|serve_)\w+)/g;
	is(scalar(() = $rules =~ /^ +action: /gm), @alerts, 'each says what to do');

	# Twenty minutes of a busy, healthy database, and what makes each rule fire.
	my %well = (
		(map { ("lockfence_${_}_total" => '7x20') } qw(quorum_failures stale_writes evictions expirations)),
		lockfence_grants_total                        => '0+100x20',
		lockfence_longest_wait_seconds                => '60x20',
		'lockfence_health_ok{item="fsync"}'           => '1x19 0',
		'lockfence_job_overdue{name="a"}'             => '0x20',
		'lockfence_job_failures{name="a"}'            => '0x2 1 2 0x5 1x9',
		'lockfence_confirm_seconds_bucket{le="1"}'    => '0+100x20',
		'lockfence_confirm_seconds_bucket{le="10"}'   => '0+100x20',
		'lockfence_confirm_seconds_bucket{le="+Inf"}' => '0+100x20',
	);
	my @cases = (
		[undef],
		[ LockfenceUnhealthy        => 'lockfence_health_ok{item="fsync"}'        => '1x15 0x4' ],
		[ LockfenceCallsUnconfirmed => lockfence_quorum_failures_total            => '7x19 8' ],
		[ LockfenceMetricsAbsent    => lockfence_grants_total                     => '1x5 stale' ],
		[ LockfenceSlowConfirmation => 'lockfence_confirm_seconds_bucket{le="1"}' => '0+90x20' ],
		[ LockfenceStaleHolder      => lockfence_stale_writes_total               => '7x19 8' ],
		[ LockfenceStaleHolder      => lockfence_evictions_total                  => '7x19 8' ],
		[ LockfenceLeasesExpire     => lockfence_expirations_total                => '7x19 8' ],
		[ LockfenceLongWait         => lockfence_longest_wait_seconds             => '3000+60x20' ],
		[ LockfenceJobOverdue       => 'lockfence_job_overdue{name="a"}'          => '0x15 1x4' ],
	);
	my @tests = map { rule_test(1, shift @{$_}, %well, @{$_}) } @cases;

	# In steps of four minutes: a retry that succeeds within the hour, and one that does not.
	push @tests, rule_test(4, undef,                 %well, 'lockfence_job_failures{name="a"}' => '0x7 1x12');
	push @tests, rule_test(4, 'LockfenceJobFailing', %well, 'lockfence_job_failures{name="a"}' => '0x3 1x16');
	push @tests, summary_test($rules);
	my $file  = tempdir() . '/tests.yml';
	append_to_file($file, encode_json({ rule_files => [ abs_path('docs/alerts.yml') ], tests => \@tests }));
	command_ok([ qw(promtool test rules), $file ], 'each fires for its cause alone, and none when all is well');
};

# A job's name is quoted in the summary, with no control character left.
sub summary_test {
	my ($rules)  = @_;
	my ($action) = $rules =~ /LockfenceJobOverdue.*?action: >-\n(.*?)\n\n/s;
	my $quoted   = q{"a\"\\\\\n\x1b"};
	return {
		interval        => '1m',
		input_series    => [ { series => "lockfence_job_overdue{name=$quoted}", values => '1x20' } ],
		alert_rule_test => [
			{
				eval_time  => '20m',
				alertname  => 'LockfenceJobOverdue',
				exp_alerts => [
					{
						exp_labels      => { severity => 'critical', name => qq{a"\\\n\e} },
						exp_annotations => {
							summary => "The job $quoted has not completed a run in the time that it promised.",
							action  => join(q{ }, split q{ }, $action),
						},
					}
				],
			}
		],
	};
}

sub rule_test {
	my ($minutes, $alert, %series) = @_;
	return {
		interval         => "${minutes}m",
		input_series     => [ map { { series => $_, values => $series{$_} } } keys %series ],
		promql_expr_test => [
			{
				expr        => 'count by (alertname) (ALERTS{alertstate="firing"})',
				eval_time   => 20 * $minutes . 'm',
				exp_samples => [ map { { labels => qq({alertname="$_"}), value => 1 } } $alert // () ],
			}
		],
	};
}

done_testing();
