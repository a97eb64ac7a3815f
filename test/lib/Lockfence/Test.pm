# What most TAP tests need: a server with the extension, SQL with its SQLSTATE, background
# sessions, waiting for a condition, and the examples in the manual.
#
# Functions that connect take these options: db, user, and options (as in PGOPTIONS).
package Lockfence::Test;

use strict;
use warnings;

use Carp     qw(croak);
use Exporter qw(import);
use IO::Socket::UNIX;
use IPC::Run ();
use Lockfence::Session;
use Lockfence::Wait qw(wait_until $PATIENCE);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);

our @EXPORT_OK = qw(
  init_node new_node sql attempt sqlstate session wait_until wait_for_sql free_port doc_blocks doc_block
);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

my $plain_nodes = 0;

# A node's init, ready for standbys.  initdb is slow, so the tests of a stage copy what the first
# of them made.  Each does that once only: its clusters must differ in their system identifiers.
sub init_node {
	my ($node, %argument) = @_;
	my $template = "$ENV{LOCKFENCE_STAGE}/tmp/template";
	my $is_plain = !%argument && !$node->install_path && ref $node eq 'PostgreSQL::Test::Cluster';

	return $node->init(allows_streaming => 1, %argument) if !$is_plain || $plain_nodes++;
	if (!-d $template) {
		$node->init(allows_streaming => 1);
		system_or_bail(qw(cp -a), $node->data_dir, "$template.$$");
		rename "$template.$$", $template;    # fails if another test was quicker
		return;
	}
	system_or_bail(qw(cp -a), $template, $node->data_dir);
	mkdir for $node->backup_dir, $node->archive_dir;
	$node->adjust_conf('postgresql.conf', port                    => $node->port);
	$node->adjust_conf('postgresql.conf', unix_socket_directories => q{'} . $node->host . q{'});
	return;
}

# A running PostgreSQL::Test::Cluster, ready for standbys, with the extension in "postgres".
# Options: conf (more settings), init (arguments for its init), install_path, extension => 0.
sub new_node {
	my ($name, %option) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name, install_path => $option{install_path});

	init_node($node, %{ $option{init} // {} });
	$node->append_conf('postgresql.conf', <<~'CONF' . ($option{conf} // q{}));
		max_connections = 100
		shared_buffers = 16MB
		restart_after_crash = on
		wal_retrieve_retry_interval = 100ms
		lockfence.timeout = 60s
		CONF
	$node->start;
	sql($node, $ENV{LOCKFENCE_CREATE}) if $option{extension} // 1;
	return $node;
}

sub psql_command {
	my ($node, %option) = @_;
	my $conninfo = $node->connstr($option{db} // 'postgres');

	for my $keyword (grep { defined $option{$_} } qw(user options)) {
		$conninfo .= " $keyword='" . $option{$keyword} =~ s/(['\\])/\\$1/gr . q{'};
	}
	return ($node->installed_command('psql'), qw(-XAtq -v VERBOSITY=verbose -f - -d), $conninfo);
}

# The first error counts; a connection that failed or broke with no message from the server is 08006.
sub psql_result {
	my ($out, $err, $broken) = @_;
	chomp($out, $err);
	my %result = (out => $out, err => $err, state => $broken ? '08006' : '00000');
	@result{qw(message detail hint)} = (q{}) x 3;

	if ($err =~ /\b(?:ERROR|FATAL|PANIC):[ ]{2}([0-9A-Z]{5}):[ ](\N*)(.*?)(?:^LOCATION:|\z)/msx) {
		@result{qw(state message)} = ($1, $2);
		my $fields = $3;
		$result{ lc $_ } = ($fields =~ /^$_:[ ]{2}(.*)/m)[0] // q{} for qw(DETAIL HINT);
	}
	return \%result;
}

# Runs a psql script on a new connection, up to the first error unless it sets ON_ERROR_STOP off.
# Returns a hash: out, err, state ('00000' for success), and the error's message, detail and hint.
sub attempt {
	my ($node, $sql, %option) = @_;
	my ($out, $err) = (q{}, q{});

	utf8::encode($sql) if utf8::is_utf8($sql);
	my $succeeded = IPC::Run::run([ psql_command($node, %option), qw(-v ON_ERROR_STOP=1) ],
		\$sql, \$out, \$err, IPC::Run::timeout($PATIENCE, exception => "timed out: $sql"));
	return psql_result($out, $err, !$succeeded);
}

# The output of statements that must succeed: a row a line, columns apart by "|".
sub sql {
	my ($node, $sql, %option) = @_;
	my $result = attempt($node, $sql, %option);
	croak "$sql\n$result->{err}" if $result->{state} ne '00000';
	return $result->{out};
}

sub sqlstate {
	my (@arguments) = @_;
	return attempt(@arguments)->{state};
}

# A connection that stays open: see Lockfence::Session.
sub session {
	my ($node, %option) = @_;
	$option{dbname} = delete $option{db} if $option{db};
	return Lockfence::Session->new($node, %option);
}

# Polls until the query prints $expected ('t' unless given), through errors and restarts.
sub wait_for_sql {
	my ($node, $sql, $expected, %option) = @_;
	$expected //= 't';
	return wait_until(
		"$sql gives '$expected'",
		sub {
			my $result = attempt($node, $sql, %option);
			return $result->{state} eq '00000' && $result->{out} eq $expected;
		}
	);
}

# A free TCP port on loopback.  An abstract socket, held until this process ends, keeps every
# other test on the machine from choosing it too.
sub free_port {
	use feature 'state';
	state @reservations;

	for (1 .. 100) {
		my $port        = PostgreSQL::Test::Cluster::get_free_port();
		my $reservation = IO::Socket::UNIX->new(Local => "\0lockfence-port-$port") or next;
		push @reservations, $reservation;
		return $port;
	}
	croak 'no free port';
}

# The text of a page's fenced code blocks in that language: all, or those in the section with
# that heading and its subsections.
sub doc_blocks {
	my ($page, $language, $heading) = @_;
	my $text = slurp_file($page);
	my ($section_level, @blocks);

	while ($text =~ /^(?: (\#+) [ ] (\N*) | ([ ]*) ``` (\N*) \n (.*?) ^[ ]* ``` $ )/gmsx) {
		my ($hashes, $title, $indent, $info, $code) = ($1, $2, $3, $4, $5);
		if (defined $hashes) {
			undef $section_level if $section_level && length $hashes <= $section_level;
			$section_level = length $hashes if defined $heading && $title eq $heading;
		}
		elsif ($info eq $language && ($section_level || !defined $heading)) {
			push @blocks, $code =~ s/^$indent//gmr;
		}
	}
	croak "$page has no such $language block" if !@blocks;
	return @blocks;
}

# The page's first block in that language, or its first that matches the pattern.
sub doc_block {
	my ($page, $language, $pattern) = @_;
	my ($block) = grep { !defined $pattern || /$pattern/ } doc_blocks($page, $language);
	return $block // croak "$page has no $language block that matches $pattern";
}

1;
