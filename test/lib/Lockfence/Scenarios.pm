# Runs each scenario on every flavour of the client libraries, directly and through PgBouncer in
# transaction mode. The six runs go side by side, each in its own process and database.
#
#   set_up($node);
#   scenario 'a restart', sub {
#       my ($seat) = @_;                  # see Lockfence::Scenarios::Seat
#       my $lock = $seat->client->hold('a')->block;
#       together('restart');              # happens once, when all six have come this far
#       is($lock->leave->outcome, 'ok', 'the lock is kept');
#   }, restart => sub { $node->restart };
#
# LOCKFENCE_SCENARIOS is a pattern that selects runs by their names, such as 'restart, node_pooled'.
package Lockfence::Scenarios;

use strict;
use warnings;

use Carp     qw(croak);
use Exporter qw(import);
use IO::Socket;
use IPC::Run ();
use JSON::PP qw(decode_json encode_json);
use Lockfence::Scenarios::Scope qw(command);
use Lockfence::Scenarios::Seat;
use Lockfence::Test         qw(sql wait_until);
use POSIX                   qw(_exit);
use PostgreSQL::Test::Utils qw(append_to_file);
use Socket                  qw(AF_UNIX PF_UNSPEC SOCK_STREAM);
use Test::More;
use Test2::API qw(intercept);

our @EXPORT_OK   = qw(set_up scenario together command note_script $TRUE);
our %EXPORT_TAGS = (all => \@EXPORT_OK);
our $TRUE        = JSON::PP::true;

my (@seats, @poolers, $to_parent);

END {
	local $? = $?;
	$_->kill9 for map { $_->workers } @seats;
	$_->signal('KILL') for @poolers;
}

# Statements go to the server connections in turn, so that nothing can rely on a session.
sub _start_pooler {
	my ($directory, $node, $user) = @_;
	my ($host, $port) = ($node->host, $node->port);

	append_to_file("$directory/$port.users", qq{"$user" ""\n"limited" ""\n"guarded" "secret"\n});
	append_to_file("$directory/$port.ini", <<~"INI");
		[databases]
		* = host=$host port=$port
		[pgbouncer]
		unix_socket_dir = $directory
		listen_port = $port
		auth_type = hba
		auth_hba_file = ${\ $node->data_dir }/pg_hba.conf
		auth_file = $directory/$port.users
		pool_mode = transaction
		server_round_robin = 1
		server_login_retry = 1
		INI
	push @poolers, IPC::Run::start([ 'pgbouncer', "$directory/$port.ini" ], '>&', $node->logfile . '.pgbouncer');
	return wait_until('PgBouncer listens', sub { -S "$directory/.s.PGSQL.$port" });
}

# Takes the nodes, with the primary last, so that clients have to look for it. Each gets a pooler.
sub set_up {
	my (@nodes)   = @_;
	my $primary   = $nodes[-1];
	my $directory = PostgreSQL::Test::Utils::tempdir_short();
	my $user      = sql($primary, 'SELECT current_user');

	for my $flavour (qw(threads asyncio node)) {
		push @seats,
			map { Lockfence::Scenarios::Seat->new(flavour => $flavour, nodes => \@nodes, user => $user, pooler => $_) }
			undef, $directory;
	}
	sql($primary, "$ENV{LOCKFENCE_CREATE}; CREATE TABLE notes (note text)", db => 'template1');
	sql($primary, join q{}, map { 'CREATE DATABASE ' . $_->database . ' STRATEGY file_copy;' } @seats);
	_start_pooler($directory, $_, $user) for @nodes;
	return;
}

# The script of a block that writes a note in a guarded transaction.
sub note_script {
	my ($note, @fields) = @_;
	my $insert = command(sql => (text => "INSERT INTO notes VALUES ('$note')"));
	return (script => [ command(transaction => (script => [$insert], @fields)) ]);
}

sub together {
	my ($step) = @_;
	$to_parent->print(encode_json({ step => $step }) . "\n");
	$to_parent->getline // croak 'the test has ended';
	return;
}

sub _play {
	my ($seat, $code) = @_;
	my $events = intercept {
		my $has_finished = eval { $seat->clear_database; $code->($seat); $seat->close_clients; 1 };
		if (!$has_finished) {
			diag($@);
			fail('runs to its end');
		}
		is(join(q{}, map { $_->complaints } $seat->workers), q{}, 'nothing is written to standard error');
	};
	my @facets = map { $_->facet_data } @{$events};

	$seat->kill_processes;
	return {
		checks => [ map { [ $_->{pass} ? 1 : 0, $_->{details} ] } map { $_->{assert} // () } @facets ],
		notes  => [ (map { "$_->{details}" } map { @{ $_->{info} // [] } } @facets), map { $_->errors } $seat->workers ],
	};
}

sub _start_run {
	my ($seat, $code) = @_;
	my ($ours, $theirs) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, PF_UNSPEC);
	my $pid = fork // croak "fork: $!";

	# The child must not run the END blocks, which stop the servers.
	if ($pid == 0) {
		local $SIG{__DIE__} = 'DEFAULT';
		$to_parent = $theirs;
		srand;
		_exit(eval { $theirs->print(encode_json(_play($seat, $code)) . "\n") } ? 0 : 1);
	}
	return { seat => $seat, pid => $pid, channel => $ours };
}

sub _report {
	my ($name, $run) = @_;
	my $seat   = $run->{seat};
	my @checks = @{ $run->{message}{checks} // [ [ 0, 'reports' ] ] };

	waitpid $run->{pid}, 0;
	my $title = "$name, " . $seat->database;
	ok($_->[0], "$title: $_->[1]") for @checks;
	return if !grep { !$_->[0] } @checks;
	diag(join "\n", "In $title:", @{ $run->{message}{notes} // [] });
	return $seat->replace_worker;
}

# Takes the steps that the code names in calls of together. "only" is a pattern for the flavours,
# where a scenario has no meaning in the others.
sub scenario {
	my ($name, $code, %step) = @_;
	my @chosen = grep { $_->flavour =~ ($step{only} // qr/./) } @seats;
	my $wanted = $ENV{LOCKFENCE_SCENARIOS} || q{.};
	my @runs   = map { _start_run($_, $code) } grep { "$name, ${\ $_->database }" =~ $wanted } @chosen;
	my @active = @runs;

	while (@active) {
		$_->{message} = decode_json($_->{channel}->getline // '{}') for @active;
		@active = grep { $_->{message}{step} } @active or last;
		$step{ $active[0]{message}{step} }->();
		$_->{channel}->print("go on\n") for @active;
	}
	_report($name, $_) for @runs;
	return;
}

1;
