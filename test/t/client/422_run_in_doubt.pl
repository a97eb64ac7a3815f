# What becomes of a command that --grace has suspended, at a terminal and without one.
use strict;
use warnings;

use File::Copy qw(copy);
use File::Temp qw(tempdir);
use Lockfence::Client qw(:all);
use Lockfence::Terminal;
use Lockfence::Test qw(:all);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;
use Time::HiRes qw(time);

my $node = new_node('main');
use_node($node);
sql($node, 'CREATE ROLE worker LOGIN; GRANT USAGE ON SCHEMA lockfence TO worker');

my $TTL = 4;
my @run = ('-d', 'user=worker', '--ttl', $TTL);

sub start_at_terminal {
	my ($name, @options) = @_;
	my ($job,  $command) = prepare_job();

	$job->{terminal} = Lockfence::Terminal->new->type("lockfence run @options $name -- $command\n");
	$job->await_start;
	($job->{run}) = sql($node, "SELECT holder FROM lockfence.locks WHERE name = '$name'") =~ /(\d+)\z/;
	return $job;
}

# Returns a time by which every lease has ended.
sub cut_off {
	sql($node, q{ALTER ROLE worker NOLOGIN});
	sql($node, q{SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'worker'});
	return time + $TTL;
}

sub never_runs_again {
	my ($job, $lease_end, $what) = @_;

	$job->await_death;
	is($job->beats_between($lease_end, time) . $job->signals, 0, "$what: killed without running again");
	return;
}

subtest 'cut off from a healthy database' => sub {
	my %job = map { $_ => start_job($_, @run, qw(--grace 5m)) } qw(lost killed watchdog both ended);
	$job{$_} = start_job($_, @run, qw(--grace 2s)) for qw(graceless stopped);
	$job{$_} = start_at_terminal($_, @run, qw(--grace 5m)) for qw(fg key tty_killed tty_watchdog);
	is($job{fg}{terminal}->type("\cZ")->status, 148, 'Ctrl-Z');
	$job{stopped}->signal('STOP');

	my $lease_end = cut_off();
	my $expiry    = lease_end($node, 'lost');
	my $rival     = queue_job('lost');
	$job{$_}->await_suspension for grep { !/graceless|stopped/ } keys %job;
	cmp_ok($job{lost}->last_beat, '<', $expiry, 'the command is suspended before the lease ends');
	cmp_ok($rival->await_start->{token}, '>', $job{lost}{token}, 'and a rival gets the lock, with no grace added');
	wait_until('the leases are over', sub { time > $lease_end });

	# Neither of these may wake it.
	$job{lost}->signal('USR1')->signal('CONT');
	$job{fg}{terminal}->type("fg\n")->expect(qr/in doubt/);

	$job{killed}->signal('KILL');
	$job{$_}->signal('STOP') for qw(both watchdog);
	$job{ended}->signal('TERM');
	$job{key}{terminal}->type("\cC");
	kill 'KILL', $job{tty_killed}{run}, $job{both}{pid}, map { $job{$_}{watchdog} } qw(watchdog both tty_watchdog);
	never_runs_again($job{$_}, $lease_end, $_) for grep { !/lost|fg/ } sort keys %job;

	is($job{graceless}->code,               76,  'the exit code when the grace runs out');
	is($job{stopped}->signal('CONT')->code, 76,  'also if lockfence was stopped');
	is($job{ended}->code,                   143, 'on SIGTERM');
	is($job{key}{terminal}->status,         130, 'on Ctrl-C');
	is($job{watchdog}->signal('CONT')->code, 71, 'if the watchdog was killed');
	like($job{$_}->states, qr/\A[Tt]{2}\z/, "$_: still suspended") for qw(lost fg);

	sql($node, 'ALTER ROLE worker LOGIN');
	never_runs_again($job{$_}, $lease_end, $_) for qw(lost fg);
	is($job{lost}->code,           76, 'the exit code when the lock turns out lost');
	is($job{fg}{terminal}->status, 76, 'at a terminal too');
	like($job{lost}->err, qr/token $job{lost}{token}: it ended at \S+Z \(expired\), and was/, 'the history says why');
	$rival->finish_command->code;
};

subtest 'an outage that ends' => sub {
	my @grace    = (@run, qw(--grace 5m));
	my $terminal = start_at_terminal('terminal', @grace);
	my $slow     = start_job('slow', @grace, qw(--progress-timeout 1h));
	my $set      = start_job('one', @grace, qw(--also two));
	my $reader   = start_job('read', @grace, '--shared');
	my $once     = start_job('once', @grace, qw(--once key));
	my $dead     = start_job('dead', @grace);
	my $touch    = 'echo go; until [ -e "$0" ]; do touch "$LOCKFENCE_PROGRESS_FILE"; sleep 0.1; done';
	my $toucher  = start_lockfence('run', @grace, qw(--progress-timeout 2s toucher -- sh -c), $touch, "$slow->{dir}/finish");
	wait_until('it has begun', sub { $toucher->out });

	$node->stop('immediate');
	my $lease_end = time + $TTL;
	$once->finish_command;
	$dead->signal('KILL');
	$_->await_suspension for $terminal, $slow, $set, $reader;
	$slow->signal('USR1');
	is($terminal->{terminal}->type("\cZ")->status, 148, 'Ctrl-Z while in doubt');
	$terminal->{terminal}->type("fg\n");
	wait_until('the leases are well over', sub { time > $lease_end + 2 });
	my $outage_end = time;
	$node->start;

	my $successor = queue_job('dead');
	for my $job ($terminal, $slow, $set, $reader) {
		wait_until('the command runs again', sub { $job->last_beat > $outage_end || !$job->states });
		is($job->beats_between($lease_end, $outage_end), 0, 'a command executed nothing while in doubt');
	}
	wait_until('the signal arrives', sub { $slow->signals });
	is($slow->signals, 'USR1', 'a signal is kept for it');
	$_->finish_command(3) for $terminal, $slow, $set, $reader;
	is(join(q{ }, $terminal->{terminal}->status, map { $_->code } $slow, $set, $reader), '3 3 3 3', 'each is resumed');
	is($toucher->code, 0, 'the pause does not count as a lack of progress');
	is($once->code, 0, 'a command that succeeded in the outage');
	is(sql($node, 'SELECT token FROM lockfence.runs'), $once->{token}, 'has its run recorded after it');
	is($successor->await_start->finish_command->code, 0, 'a holder that died in the outage is replaced');
};

subtest 'a stray SIGCONT, long into the suspension' => sub {
	my $job = start_job('stray', @run, qw(--grace 5m));

	cut_off();
	$job->await_suspension;
	my $since = time;
	wait_until('it has lasted', sub { time > $since + 6 });

	# The watchdog hears of its own child alone.  A second of running is 50 beats.
	for (1 .. 2) {
		kill 'CONT', $job->{child};
		$job->await_suspension;
	}
	cmp_ok($job->beats_between($since, time), '<', 150, 'is soon undone');
	$job->signal('TERM')->code;
	sql($node, 'ALTER ROLE worker LOGIN');
};

subtest 'awkward commands at a terminal' => sub {
	my $dir = tempdir();

	# A program that may be run but not read may not be traced either.
	copy('/bin/sleep', "$dir/sleep") or die "copy: $!\n";
	chmod 0100, "$dir/sleep";

	# A watchdog that is late by a tenth of the lease sends SIGKILL alone.
	my $secret = Lockfence::Terminal->new;
	$secret->launch("lockfence run -d user=worker --ttl 15 --grace 5m secret -- sh -c 'echo pid \$\$; exec $dir/sleep 600'");

	append_to_file("$dir/busy.py", <<~'PYTHON');
		import os, subprocess, sys, threading
		def work():
		    while not os.path.exists(sys.argv[1] + "/finish"):
		        subprocess.run("date +%s.%N >> " + sys.argv[1] + "/beats", shell=True, check=True)
		        threading.Event().wait(0.01)
		for _ in range(4):
		    threading.Thread(target=work).start()
		print("pid", os.getpid())
		PYTHON
	my ($busy) = prepare_job();
	my $terminal = Lockfence::Terminal->new;
	$terminal->launch("lockfence run @run --grace 5m busy -- python3 $dir/busy.py $busy->{dir}");

	$node->stop('immediate');
	my $lease_end = time + $TTL;
	ok($secret->expect(qr/cannot be suspended/), 'one that cannot be held still says so');
	like($secret->expect(qr/ended with status \d+\s/), qr/status 143/, 'and is stopped as without grace');
	wait_until('the lease is well over', sub { time > $lease_end + 1 });
	my $outage_end = time;
	$node->start;

	$terminal->expect(qr/is resumed/);
	wait_until('it runs again', sub { $busy->last_beat > $outage_end });
	is($busy->beats_between($lease_end, $outage_end), 0, 'one with threads that keep forking is held still');
	$busy->finish_command;
	is($terminal->status, 0, 'and all of it is resumed');
};

done_testing();
