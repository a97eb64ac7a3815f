# Runs the lockfence program as a user would, and looks at the processes it leaves.
#
#   use_node($node);                                  # sets the PG* variables
#   lockfence(qw(run a -- true))->code;               # runs it to its end
#   my $job = start_job('name', '--ttl', '1h');       # returns once the command runs
#   $job->finish_command(3);
package Lockfence::Client;

use strict;
use warnings;

use Carp                    qw(croak);
use Exporter                qw(import);
use File::Temp              qw(tempdir);
use Lockfence::Processes    qw(process_status);
use Lockfence::Terminal;
use Lockfence::Test         qw(session sql wait_until wait_for_sql);
use POSIX                   qw(WNOHANG);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);

our @EXPORT_OK = qw(
  use_node lockfence start_lockfence start_as_init as_init start_job queue_job prepare_job start_line processes
  is_listed lease_end await_renewal await_waiters freeze_node thaw_nodes start_pooler
);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

my (%running, @frozen);

# Runs before the nodes are shut down.
END {
	kill 'KILL', keys %running;
	thaw_nodes();
}

# The command of a job.  It and its child note the time while they live, and it notes the signals
# that it gets; only SIGKILL or finish_command ends them.
my $COMMAND = <<'PERL';
	use Time::HiRes qw(time sleep);
	my $dir = shift;
	sub note { open my $file, '>>', "$dir/$_[0]" or exit 99; print $file "$_[1]\n" }
	my $child = fork;
	$SIG{$_} = $child ? sub { note signals => $_[0] } : 'IGNORE'
	  for qw(HUP INT QUIT TERM USR1 USR2 ALRM WINCH);
	note started => "$$ $ENV{LOCKFENCE_TOKEN} " . getppid . " $child" if $child;
	until (-s "$dir/finish") { note beats => time; sleep 0.02 }
	wait;
	exit `cat $dir/finish`;
PERL

sub use_node {
	my ($node) = @_;
	## no critic (RequireLocalizedPunctuationVars)
	@ENV{qw(PGHOST PGPORT PGDATABASE)} = ($node->host, $node->port, 'postgres');
	## use critic
	return;
}

# Starts a program in a session of its own, so without a terminal.
sub spawn {
	my ($dir, @command) = @_;
	my $pid = fork // croak "fork: $!";

	if ($pid == 0) {
		local @SIG{qw(HUP INT QUIT PIPE)} = ('DEFAULT') x 4;
		POSIX::setsid();
		POSIX::dup2(POSIX::open('/dev/null'),           0);
		POSIX::dup2(POSIX::creat("$dir/out", oct 600), 1);
		POSIX::dup2(POSIX::creat("$dir/err", oct 600), 2);
		exec { $command[0] } @command or POSIX::_exit(98);
	}
	$running{$pid} = 1;
	return bless { pid => $pid, dir => $dir }, __PACKAGE__;
}

sub shell {
	my ($script) = @_;
	return spawn(tempdir(), 'sh', '-c', $script);
}

sub start_lockfence {
	my (@arguments) = @_;
	return spawn(tempdir(), 'lockfence', @arguments);
}

# The command in a namespace of its own for processes, as in a container.
sub as_init {
	my (@command) = @_;
	return (qw(unshare --map-current-user --pid --mount-proc --kill-child), @command);
}

# Starts it so.  $self->{init} is its pid outside the namespace, once it has become the program.
sub start_as_init {
	my (@command) = @_;
	my $self = spawn(tempdir(), as_init(@command));

	wait_until(
		'pid 1 has started',
		sub {
			open my $ps, '-|', qw(ps -o pid= -o comm= --ppid), $self->{pid} or croak "ps: $!";
			($self->{init}) = map { /(\d+) lockfence$/ } <$ps>;
			close $ps;    ## no critic (RequireCheckedClose, RequireCheckedSyscalls)
			return $self->{init} || !$self->is_running;
		});
	return $self;
}

sub lockfence {
	my (@arguments) = @_;
	my $self = start_lockfence(@arguments);
	$self->code;
	return $self;
}

sub queue_job {
	my ($name, @options) = @_;
	my $dir = tempdir();
	return spawn($dir, qw(lockfence run), @options, $name, '--', $^X, '-e', $COMMAND, $dir);
}

# A job that is started some other way, as by a shell: returns it, and the command to run.
sub prepare_job {
	my $dir = tempdir();
	append_to_file("$dir/command", $COMMAND);
	return (bless({ dir => $dir }, __PACKAGE__), "$^X $dir/command $dir");
}

# Starts a line of shell script, at a terminal or without one.  In it, JOB stands for the command of
# a job and DIR for a directory.  The line's last process is the one that is signalled and awaited.
sub start_line {
	my ($at_terminal, $line) = @_;
	my ($job, $command) = prepare_job();
	my $dir = $job->{dir};

	append_to_file("$dir/line", $line =~ s/\bJOB\b/$command/gr =~ s/\bDIR\b/$dir/gr);
	return spawn($dir, 'bash', "$dir/line") if !$at_terminal;

	$job->{terminal} = Lockfence::Terminal->new('sh', '-c', "exec bash $dir/line >$dir/out 2>$dir/err");
	$job->{pid}      = $job->{terminal}{pid};
	$running{ $job->{pid} } = 1;
	return $job;
}

sub start_job {
	my (@arguments) = @_;
	return queue_job(@arguments)->await_start;
}

sub await_start {
	my ($self) = @_;
	wait_until('the command has started', sub { $self->file('beats') && $self->has_started || $self->{pid} && !$self->is_running });
	croak 'the command never ran: ' . $self->err if !$self->has_started;
	@{$self}{qw(group token watchdog child)} = split q{ }, $self->file('started');
	return $self;
}

sub file {
	my ($self, $name) = @_;
	return -e "$self->{dir}/$name" ? slurp_file("$self->{dir}/$name") : q{};
}

sub out         { my ($self) = @_; return $self->file('out') }
sub err         { my ($self) = @_; return $self->file('err') }
sub signals     { my ($self) = @_; return join q{ }, split /\n/, $self->file('signals') }
sub has_started { my ($self) = @_; return $self->file('started') ne q{} }
sub last_beat   { my ($self) = @_; return (split /\n/, $self->file('beats'))[-1] }

# How often the command or its child ran between two times.
sub beats_between {
	my ($self, $from, $to) = @_;
	return scalar grep { $_ > $from && $_ < $to } split /\n/, $self->file('beats');
}

# The states of the command and its child, zombies apart, wherever they run.
sub states {
	my ($self) = @_;
	return join q{}, grep { !/[ZX]/ } map { process_status($_, 'State') // () } @{$self}{qw(group child)};
}

sub await_states {
	my ($self, $pattern) = @_;
	return wait_until("the command's states are /$pattern/", sub { $self->states =~ /\A$pattern\z/ });
}

sub await_suspension { my ($self) = @_; return $self->await_states('[Tt]{2}') }
sub await_death      { my ($self) = @_; return $self->await_states(q{}) }

sub is_running {
	my ($self) = @_;
	if (!defined $self->{status} && waitpid($self->{pid}, WNOHANG) > 0) {
		$self->{status} = $?;
		delete $running{ $self->{pid} };
	}
	return !defined $self->{status};
}

# Waits for the end.  Returns the exit code, or "signal N".
sub code {
	my ($self) = @_;
	wait_until('lockfence has exited', sub { !$self->is_running });
	return $self->{status} & 127 ? 'signal ' . ($self->{status} & 127) : $self->{status} >> 8;
}

sub signal {
	my ($self, $name) = @_;
	kill $name, $self->{pid} or croak "kill: $!";
	return $self;
}

sub finish_command {
	my ($self, $code) = @_;
	append_to_file("$self->{dir}/finish", $code // 0);
	return $self;
}

# The states of a group's processes, zombies apart.
sub processes {
	my ($group) = @_;
	open my $ps, '-|', 'ps', '-A', '-o', 'pgid=', '-o', 'stat=' or croak "ps: $!";
	my @states = map { /^\s*$group\s+([^Z\s])/ } <$ps>;
	close $ps or croak 'ps failed';
	return @states;
}

sub group_is_gone {
	my ($self) = @_;
	return !processes($self->{group});
}

sub is_listed {
	my ($node, $name) = @_;
	return sql($node, "SELECT count(*) FROM lockfence.locks WHERE name = '$name'");
}

# In seconds since 1970.  Takes a node or a session.
sub lease_end {
	my ($node, $name) = @_;
	my $query = "SELECT extract(epoch FROM expires_at) FROM lockfence.locks WHERE name = '$name'";
	return ($node->can('run') ? $node->run($query) : sql($node, $query)) || croak "lock $name is not held";
}

sub await_renewal {
	my ($node, $name) = @_;
	my $before = lease_end($node, $name);
	return wait_until("$name is renewed", sub { lease_end($node, $name) > $before + 0.1 });
}

sub await_waiters {
	my ($node, $name, $count) = @_;
	return wait_for_sql($node, "SELECT count(*) FROM lockfence.waiters WHERE name = '$name'", $count);
}

# Starts PgBouncer before a node, with its defaults but for the given lines of settings.
# Returns the directory of its socket.  The port is the node's.
sub start_pooler {
	my ($node, @settings) = @_;
	my $dir = PostgreSQL::Test::Utils::tempdir_short();
	my ($host, $port, $user) = ($node->host, $node->port, sql($node, 'SELECT current_user'));

	append_to_file("$dir/pgbouncer.ini", <<~"INI" . join "\n", @settings, q{});
		[databases]
		* = host=$host port=$port user=$user
		[pgbouncer]
		unix_socket_dir = $dir
		listen_port = $port
		auth_type = any
		INI
	spawn($dir, 'pgbouncer', "$dir/pgbouncer.ini");
	wait_until('PgBouncer listens', sub { -S "$dir/.s.PGSQL.$port" });
	return $dir;
}

# Stops the postmaster and its clients' backends: connections stay open, and nothing answers.
# Returns the one session that is left awake.
sub freeze_node {
	my ($node)       = @_;
	my ($postmaster) = slurp_file($node->data_dir . '/postmaster.pid') =~ /(\d+)/;
	my $awake        = session($node);

	$awake->run('SELECT 1');
	push @frozen, $postmaster;
	kill 'STOP', $postmaster;
	push @frozen, split /\n/,
	  $awake->run(q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()});
	kill 'STOP', @frozen;
	return $awake;
}

sub thaw_nodes {
	kill 'CONT', splice @frozen;
	return;
}

1;
