# A running "lockfence serve" on a loopback port of its own, and ways to talk to it.
#
# An answer is HTTP::Tiny's hash, with the decoded body added as "json".
package Lockfence::Serve;

use strict;
use warnings;

use Carp     qw(croak);
use Exporter qw(import);
use File::Temp;
use HTTP::Tiny;
use IO::Socket::INET;
use IPC::Run ();
use JSON::PP;
use Lockfence::Processes    qw(process_status);
use Lockfence::Test         qw(wait_until);
use POSIX                   qw(WNOHANG);
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(answer_on parse_answer outcome make_certificate promtool_complaints write_private);

my $PATIENCE = 90;
my %JSON     = ('Content-Type' => 'application/json');
my %running;

END { kill 'KILL', keys %running; }

# Clients must reach loopback directly, and outlive a server that hangs up on them.
delete @ENV{ grep { /_proxy$/i } keys %ENV };
$SIG{PIPE} = 'IGNORE';

# Patient with a slow machine, and open to all, unless the options say otherwise.
sub start {
	my ($class, $conninfo, @options) = @_;
	push @options, '--no-auth' if !grep { /^--(?:secret|credentials)-file$/ } @options;
	return $class->start_command(qw(lockfence serve --timeout 90s -d), $conninfo, @options);
}

sub start_command {
	my ($class, @command) = @_;
	my $log = File::Temp->new;
	my $pid = fork // croak "fork: $!";

	if (!$pid) {
		open STDOUT, '>>', $log->filename or POSIX::_exit(1);
		open STDERR, '>>', $log->filename or POSIX::_exit(1);
		exec @command, qw(--listen 127.0.0.1:0) or POSIX::_exit(1);
	}
	$running{$pid} = 1;

	my $self = bless { pid => $pid, log => $log }, $class;
	wait_until('the server listens', sub { $self->output =~ /listening on/ || !$self->is_running });
	($self->{url}, $self->{port}) = $self->output =~ /listening on (\S+:(\d+))$/m
	  or croak "the server did not start:\n" . $self->output;
	return $self;
}

# The exit code and messages of a server that must not start.
sub refusal {
	my ($class, $conninfo, @options) = @_;
	my $output;
	IPC::Run::run([ qw(lockfence serve --listen 127.0.0.1:0 -d), $conninfo, @options ],
		'>&', \$output, IPC::Run::timeout($PATIENCE));
	return ($? >> 8) . " $output";
}

sub pid    { my ($self) = @_; return $self->{pid} }
sub port   { my ($self) = @_; return $self->{port} }
sub url    { my ($self) = @_; return $self->{url} }
sub output { my ($self) = @_; return slurp_file($self->{log}->filename) }

sub is_running {
	my ($self) = @_;
	if ($running{ $self->pid } && waitpid $self->pid, WNOHANG) {
		$self->{wait_status} = $?;
		delete $running{ $self->pid };
	}
	return $running{ $self->pid };
}

sub await_exit {
	my ($self) = @_;
	wait_until('the server exits', sub { !$self->is_running });
	return $self->{wait_status};
}

# Returns the wait status.
sub stop {
	my ($self) = @_;
	kill 'TERM', $self->pid if $self->is_running;
	return $self->await_exit;
}

# Sends SIGHUP, and returns what the server logs up to its verdict on the secrets.
sub reload {
	my ($self) = @_;
	my $before = length $self->output;

	kill 'HUP', $self->pid;
	return wait_until('the server has reloaded',
		sub { my $news = substr $self->output, $before; $news =~ /in force/ && $news });
}

# The same server, for a client that sends this secret.
sub with_secret {
	my ($self, $secret) = @_;
	return bless { %{$self}, http => undef, header => { Authorization => "Bearer $secret" } }, ref $self;
}

sub decoded {
	my ($answer) = @_;
	$answer->{json} = decode_json($answer->{content})
	  if ($answer->{headers}{'content-type'} // q{}) =~ /json/ && length $answer->{content};
	return $answer;
}

# A body is a structure to send as JSON, bytes, or a function that returns chunks.
sub request {
	my ($self, $method, $path, $body, %header) = @_;
	my %content = defined $body ? (content => ref $body eq 'HASH' ? encode_json($body) : $body) : ();

	$self->{http} //= HTTP::Tiny->new(timeout => $PATIENCE);
	return decoded(
		$self->{http}->request(
			$method,
			$self->url . $path,
			{ %content, headers => { (%content ? %JSON : ()), %{ $self->{header} // {} }, %header } }));
}

# The next request makes a new connection.
sub disconnect {
	my ($self) = @_;
	delete $self->{http};
	return;
}

sub acquire {
	my ($self, $name, %field) = @_;
	return $self->request(POST => "/v1/locks/$name", { holder => 'test', seconds => 600, %field });
}

# The token of an acquire that must succeed.
sub hold {
	my ($self, @arguments) = @_;
	my $answer = $self->acquire(@arguments);
	return $answer->{json}{token} // croak "$answer->{status} $answer->{content}\n" . $self->output;
}

sub renew {
	my ($self, $name, $token, %field) = @_;
	return $self->request(PUT => "/v1/locks/$name", { token => 0 + $token, %field });
}

sub release {
	my ($self, $name, $token) = @_;
	return $self->request(DELETE => "/v1/locks/$name?token=$token");
}

sub complete {
	my ($self, $name, $token, $encoded_run) = @_;
	return $self->request(DELETE => "/v1/locks/$name?token=$token&complete=$encoded_run");
}

sub inspect {
	my ($self, $name) = @_;
	return $self->request(GET => "/v1/locks/$name");
}

# The samples of /metrics, by name with labels.
sub metrics {
	my ($self) = @_;
	my $answer = $self->request(GET => '/metrics');
	croak "/metrics gave $answer->{status}" if $answer->{status} != 200;
	return { $answer->{content} =~ /^(lockfence_.*) (\S+)$/mg };
}

# Sends bytes on a new connection and returns it; undef if it is refused.
sub send_raw {
	my ($self, $bytes) = @_;
	my $socket = IO::Socket::INET->new(PeerAddr => '127.0.0.1', PeerPort => $self->port) or return;
	print {$socket} $bytes;
	return $socket;
}

# Returns the connection once the server has read the request and its threads are all asleep again.
sub send_in_turn {
	my ($self, $bytes) = @_;
	my $socket = $self->send_raw($bytes);
	my $ends   = sprintf ':%04X \w+:%04X', $self->port, $socket->sockport;
	my $pid    = $self->pid;

	wait_until('the server has read the request', sub { slurp_file('/proc/net/tcp') =~ /$ends 01 \w+:0+ / });
	wait_until('and has gone as far as it can',
		sub { !grep { (process_status(m{(\d+)\z}, 'State') // 'S') ne 'S' } glob "/proc/$pid/task/*" });
	return $socket;
}

# The bytes of a request, after which the server closes the connection.
sub raw_request {
	my ($self, $method, $path, $fields, %header) = @_;
	my $body = $fields ? encode_json($fields) : q{};

	%header = (%JSON, %{ $self->{header} // {} }, %header, 'Content-Length' => length $body);
	return join "\r\n", "$method $path HTTP/1.1", 'Host: localhost', 'Connection: close',
	  (map { "$_: $header{$_}" } sort keys %header), q{}, $body;
}

# The bytes of a request that waits for a lock.  A field named "key" is its Idempotency-Key.
sub waiting_request {
	my ($self, $name, %field) = @_;
	my %key = map { ('Idempotency-Key' => $_) } delete $field{key} // ();

	return $self->raw_request(POST => "/v1/locks/$name", { holder => 'waiter', seconds => 600, wait => 600, %field }, %key);
}

# Sends that request, and returns the connection to close or to pass to answer_on.
sub queue {
	my ($self, @arguments) = @_;
	return $self->send_raw($self->waiting_request(@arguments));
}

# Reads a connection to its end.  The status is 0 if it ended without an answer.
sub answer_on {
	my ($socket) = @_;
	local $SIG{ALRM} = sub { croak 'timed out waiting for an answer' };
	alarm $PATIENCE;
	my $text = do { local $/ = undef; <$socket> };
	alarm 0;
	return parse_answer($text // q{});
}

sub parse_answer {
	my ($text) = @_;
	my ($head, $content) = split /\r\n\r\n/, $text, 2;
	my ($status) = $text =~ m{\AHTTP/\S+ (\d+)} or return { status => 0 };
	my %header = map { /^([^:]+): (.*)/ ? (lc $1 => $2) : () } split /\r\n/, $head;
	return decoded({ status => $status, headers => \%header, content => $content });
}

# As "409 lock-held", or "200".
sub outcome {
	my ($answer) = @_;
	return join q{ }, $answer->{status}, ($answer->{json}{type} // q{}) =~ m{^/problems/(.*)};
}

# Empty if the text is sound as Prometheus reads it.
sub promtool_complaints {
	my ($metrics) = @_;
	my $output;
	return IPC::Run::run([qw(promtool check metrics)], \$metrics, '>&', \$output) ? $output : "failed: $output";
}

# Replaces a file that only this user can read, and returns its path.
sub write_private {
	my ($path, $bytes) = @_;
	open my $file, '>:raw', $path or croak "$path: $!";
	chmod oct 600, $file;
	print {$file} $bytes;
	close $file or croak "$path: $!";
	return $path;
}

# Writes a self-signed cert.pem for 127.0.0.1, and its key.pem.
sub make_certificate {
	my ($directory) = @_;
	IPC::Run::run(
		[
			qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1),
			qw(-subj /CN=lockfence-test -addext subjectAltName=IP:127.0.0.1),
			-out    => "$directory/cert.pem",
			-keyout => "$directory/key.pem"
		],
		'>&',
		\my $output) or croak 'openssl could not make a certificate';
	return;
}

1;
