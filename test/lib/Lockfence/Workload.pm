# Workers that take turns at locks with the calls of 1.0.0, as the role "app" in the database "app".
# Under its lock each appends the next entry to a ledger, so two holders at once make an error.
# A worker keeps its request id, so after a restart it finds the grant that it had.
package Lockfence::Workload;

use strict;
use warnings;

use Carp            qw(croak);
use Lockfence::Test qw(session sql wait_until);
use Test::More;

my @LOCKS            = qw(ledger-a ledger-b);
my $WORKERS_PER_LOCK = 3;

sub create_tables {
	my ($node) = @_;

	sql($node, <<~'SQL', db => 'app');
		CREATE TABLE ledger (lock text, entry integer, worker text, fence_token bigint, PRIMARY KEY (lock, entry));
		SELECT lockfence.protect('ledger', per => 'lock');
		CREATE TABLE told_to_stop ();
		GRANT ALL ON ledger, told_to_stop TO app;

		CREATE PROCEDURE work(lock_name text, worker_name text) LANGUAGE plpgsql AS $$
		DECLARE
			granted bigint;
		BEGIN
			WHILE NOT EXISTS (SELECT FROM told_to_stop) LOOP
				BEGIN
					granted := lockfence.acquire(lock_name, worker_name, '1 hour', '1 hour', request_id => worker_name);
				EXCEPTION WHEN SQLSTATE 'LF004' THEN
					IF SQLERRM NOT LIKE 'lock calls need version %' THEN RAISE; END IF;
					SET application_name = 'refused';
					granted := NULL;
					PERFORM pg_sleep(0.01);
				END;
				IF granted IS NULL THEN COMMIT; CONTINUE; END IF;
				ASSERT lockfence.renew(lock_name, granted);
				COMMIT;
				PERFORM lockfence.guard(lock_name, granted);
				ASSERT (SELECT token FROM lockfence.locks WHERE name = lock_name) = granted;
				INSERT INTO ledger SELECT lock_name, coalesce(max(entry), 0) + 1, worker_name FROM ledger WHERE lock = lock_name;
				ASSERT lockfence.release(lock_name, granted);
				COMMIT;
				PERFORM pg_sleep(0.01);
			END LOOP;
		END
		$$;
		SQL
	return;
}

sub launch {
	my ($class, $node) = @_;
	my $self = bless { admin => session($node, db => 'app') }, $class;

	$self->{admin}->run('DELETE FROM told_to_stop');
	for my $lock (@LOCKS) {
		push @{ $self->{workers} }, session($node, db => 'app', user => 'app')->start("CALL work('$lock', 'worker $_')")
			for 1 .. $WORKERS_PER_LOCK;
	}
	return $self;
}

# Returns once the workers are at work.
sub start {
	my ($class, $node) = @_;
	my $self = $class->launch($node);

	$self->await_progress;
	return $self;
}

# Returns once every worker has been told that the update is due.  They go on trying.
sub start_before_update {
	my ($class, $node) = @_;
	my $self = $class->launch($node);

	$self->{admin}->await(q{SELECT count(*) = $1 FROM pg_stat_activity WHERE application_name = 'refused'},
		scalar @{ $self->{workers} });
	return $self;
}

# Dies if a worker has failed.
sub await_progress {
	my ($self) = @_;

	for my $lock (@LOCKS) {
		my @entries = ('SELECT count(*) FROM ledger WHERE lock = $1', $lock);
		my $goal    = $self->{admin}->run(@entries) + 5 * $WORKERS_PER_LOCK;
		wait_until(
			"the workers on $lock make progress",
			sub {
				my ($ended) = grep { !$_->busy } @{ $self->{workers} };
				croak 'a worker ended: ' . $ended->finish . q{ } . $ended->error if $ended;
				return $self->{admin}->run(@entries) >= $goal;
			}
		);
	}
	return;
}

# Tests that the workers still work, that none has had an error, and that the ledger is in order.
sub stop {
	my ($self, $when) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$self->await_progress;
	$self->{admin}->run('INSERT INTO told_to_stop DEFAULT VALUES');
	is_deeply([ grep { defined } map { $_->finish ? $_->error : undef } @{ $self->{workers} } ],
		[], "no worker had an error $when");
	is($self->{admin}->run(<<~'SQL'), 0, 'each entry has a higher token than the one before, or the same grant');
		SELECT count(*) FROM ledger AS this JOIN ledger AS last ON (last.lock, last.entry) = (this.lock, this.entry - 1)
		WHERE this.fence_token <= last.fence_token AND (this.fence_token, this.worker) <> (last.fence_token, last.worker)
		SQL
	return;
}

1;
