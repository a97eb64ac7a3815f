# 64 clients at once: no 5xx, one holder at a time, and flat memory.
# LOCKFENCE_HTTP_LOAD_SECONDS lengthens the run.
use strict;
use warnings;

use Carp qw(croak);
use File::Temp;
use List::Util              qw(max sum);
use Lockfence::Serve        ();
use Lockfence::Test         qw(:all);
use POSIX                   ();
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;
use Time::HiRes qw(sleep);

my $CLIENTS = 64;
my $SECONDS = $ENV{LOCKFENCE_HTTP_LOAD_SECONDS} || 4;
my $SAMPLES = 12;

my $node      = new_node('main', conf => "log_statement = none\n");
my $server    = Lockfence::Serve->start($node->connstr('postgres'));
my $directory = File::Temp->newdir;

# One round of every kind of request.  Returns the statuses.
sub round {
	my ($client) = @_;
	my $name     = $client % 4 ? 'shared' : "own/$client";
	my $grant    = $server->acquire($name, wait => $client % 4 ? 600 : 0);
	my $token    = $grant->{json}{token} // return $grant->{status};
	my $inside   = "$directory/" . $name =~ tr{/}{-}r;
	my @statuses = (mkdir($inside) ? $grant->{status} : 'two holders');

	push @statuses, $server->renew($name, $token)->{status};
	rmdir $inside;
	return @statuses, map { $_->{status} } $server->release($name, $token),
	  $server->inspect("free/$client"),
	  $server->acquire('taken'),
	  $server->acquire('x', seconds => 'ten'),
	  $server->request(GET => $client % 8 ? '/metrics' : '/healthz');
}

sub start_client {
	my ($client) = @_;
	my $pid = fork // croak "fork: $!";
	return $pid if $pid;

	my %count;
	$server->disconnect;
	while (-d $directory && !-e "$directory/stop") {
		$count{$_}++ for eval { round($client) }, $@ ? 'client died' : ();
		append_to_file("$directory/started$client", q{});
		$server->disconnect if $client % 3 == 0;
	}
	append_to_file("$directory/counts$client", join "\n", %count);
	return POSIX::_exit(0);
}

sub resident_kb {
	my ($kb) = slurp_file('/proc/' . $server->pid . '/status') =~ /^VmRSS:\s*(\d+)/m;
	return $kb;
}

$server->hold('taken', seconds => 86_400);
my @pids = map { start_client($_) } 1 .. $CLIENTS;
wait_until('every client has had a round', sub { $CLIENTS == (() = glob "$directory/started*") });

my @memory;
for (1 .. $SAMPLES) {
	sleep $SECONDS / $SAMPLES;
	push @memory, resident_kb();
}
append_to_file("$directory/stop", q{});
waitpid $_, 0 for @pids;

my %total;
for my $client (1 .. $CLIENTS) {
	my %count = split /\n/, slurp_file("$directory/counts$client");
	$total{$_} += $count{$_} for keys %count;
}
note sum(values %total), ' requests: ', join ', ', map { "$total{$_} x $_" } sort keys %total;
note "resident memory in kB: @memory";

is_deeply([ sort keys %total ], [qw(200 201 204 400 404 409)], 'only the expected answers');
is($total{204}, $total{201}, 'every grant was released by its holder');

# AddressSanitizer holds on to freed memory.  Its own leak check sets the exit code.
if (slurp_file('/proc/' . $server->pid . '/maps') !~ /libasan/) {
	cmp_ok(max(splice @memory, $SAMPLES / 2) - max(@memory), '<', 1024, 'memory stays flat');
}
is($server->stop, 0, 'the server exits cleanly');
done_testing();
