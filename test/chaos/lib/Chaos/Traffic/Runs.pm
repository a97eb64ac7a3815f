# Workers that race to do each run's work, which must be committed once.
package Chaos::Traffic::Runs;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::System qw(nap one_of);
use Lockfence::Wait qw(now);

our @EXPORT_OK = qw(present_run);

my $RUNS_PER_SECOND = 20;
my $TTL = 0.15;

my $WORK = 'INSERT INTO run_work AS w VALUES ($1, $2, 1)
	ON CONFLICT (name, run) DO UPDATE SET times = w.times + 1 RETURNING times';

sub present_run { return int $RUNS_PER_SECOND * now() }

sub workloads
{
	return map { +{ needs => 'extension', %{$_} } } (
		{ name => 'wrapper', round => \&_try_until_done, needs => 'this version' },
		{ name => 'runner', clients => 3, through_pooler => 1, round => \&_race },
		{ name => 'rerunner', round => \&_forget_and_repeat });
}

# Most ask for the present run, and some for one from before the last outage.
sub _race
{
	my ($caller) = @_;
	my $run = present_run() - one_of(0, 0, 0, int rand 3 * $RUNS_PER_SECOND);
	return if _run_once($caller, 'once', $run, wait => one_of(0, 0.5));
	_forget($caller, 'once', $run) if rand() < 0.02;
	return nap(0.005);
}

sub _forget_and_repeat
{
	my ($caller) = @_;
	my ($lock, $run) = ('repeated-' . $caller->new_label, one_of(1, 2));
	for (1 .. 4)
	{
		next if _run_once($caller, $lock, $run, wait => 0.5, ttl => 2) || $caller->was_unknown;
		_forget($caller, $lock, $run);
		last;
	}
	_run_once($caller, $lock, $run, wait => 0.5);
	return nap(0.05);
}

# The lease outlasts a failover, which may so come between complete and finish.
sub _try_until_done
{
	my ($caller) = @_;
	my ($lock, $run) = ('wrapped-' . $caller->new_label, one_of(1, 2));
	for (1 .. 4)
	{
		my $token = $caller->acquire($lock, function => 'acquire_once', run => $run, ttl => 10, wait => 0.5);
		last if !$token || $token eq 'done';
		_wrap($caller, $lock, $run, $token, pause => 0.1, delay => 0.4, share_finished => 0.5);
	}
	_look_at_job($caller, $lock, $run) if rand() < 0.3;
	return nap(0.02);
}

# The promise is rolled back, since only so many jobs can be expected.
sub _look_at_job
{
	my ($caller, $lock, $run) = @_;
	$caller->call(job => $lock, { run => $run },
		q{SELECT coalesce(last_run, 'none') FROM lockfence.jobs WHERE name = $1}, $lock)
	  if $caller->execute('BEGIN') && $caller->execute(q{SELECT lockfence.expect_run($1, '1 day')}, $lock);
	return $caller->roll_back;
}

# Returns whether the lock was granted.
sub _run_once
{
	my ($caller, $lock, $run, %facts) = @_;
	my $is_wrapped = $caller->has_this_version && rand() < 0.3;
	my $token = $caller->acquire($lock, ttl => $TTL, %facts, function => 'acquire_once', run => $run);
	return 0 if !$token || $token eq 'done';
	if ($is_wrapped)
	{
		_wrap($caller, $lock, $run, $token, pause => 0, delay => 0.05, share_finished => 0.8);
		return 1;
	}

	# One that works again at once must be told that the run is complete.
	_work($caller, $lock, $run, $token, 0.1) for 0 .. (rand() < 0.1);
	$caller->release($lock, $token) if rand() < 0.98;
	return 1;
}

# As a wrapper does, which cannot tell whether its work called complete, or rolled back.
sub _wrap
{
	my ($caller, $lock, $run, $token, %habits) = @_;
	_work($caller, $lock, $run, $token, 0.5) if rand() < 0.6;
	nap($habits{pause});
	my $is_finished = rand() < $habits{share_finished} && _finish($caller, $lock, $run, $token);
	if ($is_finished && rand() < 0.9) { $caller->release($lock, $token) }
	else { _fail($caller, $lock, $run, $token, one_of(undef, $habits{delay})) }
	return rand() < 0.1 && _finish($caller, $lock, $run, $token);
}

sub _finish
{
	my ($caller, $lock, $run, $token) = @_;
	for (1 .. 4)
	{
		$caller->ensure_connected;
		my $is_recorded = $caller->call(finish => $lock, { run => $run, token => $token },
			'SELECT nullif(lockfence.finish($1, $2, $3), false)', $lock, $run, $token);
		return $is_recorded if !$caller->was_unknown;
		$caller->consider_moving;
	}
	return 0;
}

sub _fail
{
	my ($caller, $lock, $run, $token, $delay) = @_;
	my $detail = one_of(undef, $caller->new_label, $caller->new_label);
	$caller->ensure_connected;
	return $caller->call(fail => $lock, { token => $token, detail => $detail, delay => $delay },
		'SELECT nullif(lockfence.fail($1, $2, $3, $4, $5), false)', $lock, $run, $token, $detail, $delay);
}

sub _work
{
	my ($caller, $lock, $run, $token, $share_rolled_back) = @_;
	my %facts = (run => $run, token => $token, guarded => 1);
	my @complete = ('SELECT true FROM lockfence.complete($1, $2, $3)', $lock, $run, $token);
	my $times =
		 $caller->execute('BEGIN')
	  && $caller->call(complete => $lock, \%facts, @complete)
	  && $caller->call(stage => $lock, \%facts, $WORK, $lock, $run);
	return $caller->roll_back if !$times || rand() < $share_rolled_back;
	nap($TTL * (0.9 + rand 0.7)) if rand() < 0.02;
	return $caller->call(write => $lock, { %facts, times => $times }, 'COMMIT');
}

sub _forget
{
	my ($caller, $lock, $run) = @_;
	return $caller->call(forget => $lock, { run => $run },
		'SELECT nullif(lockfence.forget($1, $2), false)', $lock, $run);
}

1;
