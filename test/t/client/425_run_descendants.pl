# All that the command starts stops when its lock does, in whatever process group or session.
use strict;
use warnings;

use Lockfence::Client    qw(:all);
use Lockfence::Processes qw(children_of hold_process let_go process_status stop_process);
use Lockfence::Terminal;
use Lockfence::Test      qw(:all);
use PostgreSQL::Test::Utils qw(append_to_file system_or_bail);
use Test::More;
use Time::HiRes qw(time);

my $node = new_node('main');
use_node($node);

my $TTL = 4;
my %SCRIPTS = (
	timeout => 'timeout 600 JOB; true',
	setsid  => 'setsid -w JOB; true',
	daemon  => 'setsid -f JOB; sleep 600',
	inner   => 'lockfence run --ttl 1h inner$$ -- timeout 600 JOB; true',
);
my $locks = 0;

# Returns a job at a terminal and one without, for each of the scripts that are named.
sub start_scripts {
	my ($options, @names) = @_;
	my @jobs;

	for my $name (@names) {
		for my $at_terminal (0, 1) {
			my $lock = 'lock' . ++$locks;
			my $job  = start_line($at_terminal, "exec lockfence run $options $lock -- sh -c '" . ($SCRIPTS{$name} // $name) . q{'});
			@{$job}{qw(lock what)} = ($lock, $name . ($at_terminal ? ', at a terminal' : q{}));
			push @jobs, $job;
		}
	}
	for my $job (@jobs) {
		$job->await_start;
		($job->{own_watchdog}) = children_of($job->{pid});
	}
	return @jobs;
}

sub revoke {
	my (@jobs) = @_;
	return sql($node, join q{}, map { "SELECT lockfence.force_release('$_->{lock}');" } @jobs);
}

subtest 'the lock is lost' => sub {
	my @jobs = start_scripts("--ttl $TTL", sort keys %SCRIPTS);
	revoke(@jobs);
	is($_->code . $_->states, 76, "$_->{what}: gone when lockfence exits") for @jobs;
};

subtest 'lockfence gets SIGTERM' => sub {
	my @jobs = start_scripts("--ttl $TTL", sort keys %SCRIPTS);
	$_->signal('TERM') for @jobs;
	for my $job (@jobs) {
		is($job->code . $job->states, 143, "$job->{what}: gone when lockfence exits");
		like($job->signals, qr/\ATERM/, 'SIGTERM came first');
	}
};

subtest 'Ctrl-C, and Ctrl-Z' => sub {
	my ($job, $command) = prepare_job();
	my $terminal = Lockfence::Terminal->new;

	$terminal->type("lockfence run --ttl 1h keys -- sh -c 'setsid -f $command; exec sleep 600'\n");
	$job->await_start;
	is($terminal->type("\cZ")->status, 148, 'Ctrl-Z');
	ok($job->await_suspension, 'suspends another session too');
	$terminal->type("fg\n");
	ok($job->await_states('[RSD]{2}'), 'fg resumes it');
	$terminal->type("\cC");
	ok(wait_until('the key arrives', sub { $job->signals eq 'INT' }), 'Ctrl-C reaches it');
	is(is_listed($node, 'keys'), 1, 'and the lock is kept for it');
	$job->finish_command;
	is($terminal->status, 130, 'until it has ended');
};

subtest 'one of its two processes is killed' => sub {
	for my $victim (qw(pid own_watchdog)) {
		my @jobs = start_scripts('--ttl 1h', sort keys %SCRIPTS);
		kill 'KILL', map { $_->{$victim} } @jobs;
		ok($_->await_death && $_->code, "$_->{what}: dies with $victim") for @jobs;
	}

	my $job = start_line(0, 'sleep 600 & echo $!; exec lockfence run --ttl 1h bystander -- setsid -w JOB')->await_start;
	kill 'KILL', grep { $_ != $job->out } children_of($job->{pid});
	is($job->code . $job->states, 71, 'with a child that lockfence inherited, the command dies');
	ok(kill('KILL', 0 + $job->out), 'and that child does not');
};

subtest 'the watchdog is stopped' => sub {
	my @stopped = start_scripts("--ttl $TTL", 'setsid');
	my @held    = start_scripts("--ttl $TTL", 'setsid');
	my @ending  = start_scripts("--ttl $TTL", 'setsid');

	stop_process($_->{own_watchdog}) for @stopped, @ending;
	hold_process($_->{own_watchdog}) for @held;
	revoke(@stopped, @held);
	$_->finish_command for @ending;

	is($_->code . $_->states . $_->signals, '76TERM', "$_->{what}: a lost lock still stops the command") for @stopped;
	is($_->code, 0, "$_->{what}: the command's end is still seen") for @ending;
	for my $job (@held) {
		ok($job->await_death, "$job->{what}: lockfence kills it if the watchdog cannot be continued");
		let_go($job->{own_watchdog});
		is($job->code, 76, 'and reports the loss');
	}
};

subtest 'the process group has emptied, so that a stranger may get its number' => sub {
	my $spy = PostgreSQL::Test::Utils::tempdir() . '/spy';
	append_to_file("$spy.c", <<~'C');
		#include <sys/syscall.h>
		#include <unistd.h>
		int kill(pid_t pid, int number)
		{
		    if (pid < 0 && number != 0)
		        write(2, "group signalled\n", 16);
		    return syscall(SYS_kill, pid, number);
		}
		C
	system_or_bail(qw(cc -w -shared -fPIC -o), "$spy.so", "$spy.c");

	local $ENV{ASAN_OPTIONS} = ($ENV{ASAN_OPTIONS} // q{}) . ':verify_asan_link_order=0';
	my $script = 'unset LD_PRELOAD; perl -e "setpgrp; exec @ARGV" JOB & until test -s DIR/started; do sleep 0.1; done';
	my $job    = start_line(0, "LD_PRELOAD=\"\$LD_PRELOAD $spy.so\" exec lockfence run --ttl $TTL emptied -- sh -c '$script'")->await_start;
	is($job->code . $job->states . $job->signals, '0TERM', 'what is left is stopped');
	unlike($job->err, qr/group signalled/, 'with no signal for that number');
};

subtest 'the command outlives SIGKILL' => sub {
	my $job = start_job('undying', '--ttl', $TTL);

	# Its parent does not learn of its death while a tracer has not.
	hold_process($job->{group});
	sql($node, q{SELECT lockfence.force_release('undying')});
	$job->await_death;
	my $wakings = sub { process_status($job->{watchdog}, 'voluntary_ctxt_switches') };
	my $is_calm = sub {
		my ($before, $until) = ($wakings->(), time + 1);
		wait_until('a second has passed', sub { time > $until });
		return $wakings->() - $before < 10;
	};
	ok(wait_until('the watchdog is calm', $is_calm), 'the watchdog does not go on searching at full speed');
	waitpid $job->{group}, 0;
	is($job->code, 76, 'and still sees the end');
};

subtest 'an outage' => sub {
	my $grace   = "--ttl $TTL --grace 5m";
	my @resumed = start_scripts($grace, qw(timeout daemon inner), "lockfence run $grace inner\$\$ -- JOB");
	my @held    = start_scripts($grace, 'setsid');
	my @bare    = start_scripts("--ttl $TTL", 'setsid');

	hold_process($_->{own_watchdog}) for @held, @bare;
	$node->stop('immediate');
	my $lease_end = time + $TTL;
	$_->await_suspension for @resumed, @held;
	wait_until('the leases are well over', sub { time > $lease_end + 1 });
	let_go($_->{own_watchdog}) for @held, @bare;
	my $outage_end = time;
	$node->start;

	is($_->code . $_->beats_between($lease_end, time), '760', "$_->{what}: killed in time without its watchdog") for @bare;
	for my $job (@resumed, @held) {
		wait_until('the command runs again', sub { $job->last_beat > $outage_end || !$job->states });
		is($job->beats_between($lease_end, $outage_end), 0, "$job->{what}: executed nothing while in doubt");
		like($job->states, qr/\A[RSD]{2}\z/, 'and is resumed');
		$job->finish_command->signal('TERM');
	}
	$_->code for @resumed, @held;
};

subtest 'an inner lock is lost while the outer run has all suspended' => sub {
	sql($node, 'CREATE ROLE worker LOGIN; GRANT USAGE ON SCHEMA lockfence TO worker');
	my @jobs = start_scripts("--ttl $TTL --grace 5m", map { "lockfence run -d user=worker --ttl 8 --grace $_ inner\$\$ -- JOB" } '5m', 0);

	# The inner runs cannot come back, and so do not learn what became of their locks.
	sql($node, 'ALTER ROLE worker NOLOGIN');
	$node->stop('immediate');
	my $lease_end = time + 8;
	$_->await_suspension for @jobs;
	my $suspended_at = time;
	wait_until('the inner leases are over', sub { time > $lease_end });
	$node->start;
	for my $job (@jobs) {
		wait_until('the inner run has acted', sub { $job->err =~ /"inner\d+" (?:is in doubt|could not be renewed)/ });
	}
	sql($node, q{SELECT lockfence.force_release(name) FROM lockfence.locks WHERE owner = 'worker'; ALTER ROLE worker LOGIN});
	is($_->code . $_->beats_between($suspended_at, time) . $_->signals, '760', "$_->{what}: never runs again") for @jobs;
};

done_testing();
