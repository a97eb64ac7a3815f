# The metrics view, what postgres_exporter makes of it, and the alert rules.

use strict;
use warnings;

use Cwd        qw(abs_path);
use File::Temp qw(tempdir);
use HTTP::Tiny;
use JSON::PP qw(decode_json encode_json);
use Lockfence::Client;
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
	my $rows = $monitor->run(
		q{SELECT name || coalesce(' ' || (labels ->> 'item'), ' ' || (labels ->> 'le'), ''), value FROM lockfence.metrics});
	return { split /[|\n]/, $rows };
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

subtest 'postgres_exporter' => sub {
	my $port     = free_port();
	my $conninfo = $server->node->connstr('postgres') =~ s/'//gr;
	my $exporter = Lockfence::Client::shell(
		'exec env ' . doc_block($PAGE, 'sh') =~ s/dbname=app/$conninfo sslmode=disable/r =~ s/9187/$port/r);
	my $client = HTTP::Tiny->new(no_proxy => '127.0.0.1');
	my $text   = wait_until(
		'the exporter answers',
		sub {
			my $answer = $client->get("http://127.0.0.1:$port/metrics");
			return $answer->{success} && $answer->{content};
		}
	);
	$exporter->signal('TERM')->code;

	my %exported;
	while ($text =~ /^(lockfence_\w+)\{(.*)\} (\S+)$/gm) {
		my ($name, $labels, $value) = ($1, $2, $3);
		$exported{ join q{ }, $name, $labels =~ /\b(?:item|le)="(.*?)"/ } = 0 + $value;
	}
	my $expected = samples();
	$_ += 0 for values %{$expected};
	is_deeply(\%exported, $expected, 'gives every sample of the view') or diag $exporter->err;
	like($text, qr/^pg_exporter_last_scrape_error 0$/m, 'without an error');
};

subtest 'the alert rules' => sub {
	my $rules   = slurp_file('docs/alerts.yml');
	my @alerts  = $rules =~ /- alert: (\w+)/g;
	my %metrics = map { (split)[0] => 1 } keys %{ samples() };

	command_ok([qw(promtool check rules --lint-fatal docs/alerts.yml)], 'promtool accepts them');
	ok($metrics{$_}, "$_ is in the view") for $rules =~ /\b(lockfence_\w+)/g;
	is(scalar(() = $rules =~ /^ +action: /gm), @alerts, 'each says what to do');
	is_deeply([ slurp_file($PAGE) =~ /^\| `(Lockfence\w+)` \| [A-Z]/gm ], \@alerts, 'and is in the manual');

	# Twenty minutes of a busy, healthy database, and what makes each rule fire.
	my %well = (
		(map { ("lockfence_${_}_total" => '7x20') } qw(quorum_failures stale_writes evictions expirations)),
		lockfence_grants_total                        => '0+100x20',
		lockfence_longest_wait_seconds                => '60x20',
		'lockfence_health_ok{item="fsync"}'           => '1x19 0',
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
	);
	my @tests = map { rule_test(shift @{$_}, %well, @{$_}) } @cases;
	my $file  = tempdir() . '/tests.yml';
	append_to_file($file, encode_json({ rule_files => [ abs_path('docs/alerts.yml') ], tests => \@tests }));
	command_ok([ qw(promtool test rules), $file ], 'each fires for its cause alone, and none when all is well');
};

sub rule_test {
	my ($alert, %series) = @_;
	return {
		interval         => '1m',
		input_series     => [ map { { series => $_, values => $series{$_} } } keys %series ],
		promql_expr_test => [
			{
				expr        => 'count by (alertname) (ALERTS{alertstate="firing"})',
				eval_time   => '20m',
				exp_samples => [ map { { labels => qq({alertname="$_"}), value => 1 } } $alert // () ],
			}
		],
	};
}

done_testing();
