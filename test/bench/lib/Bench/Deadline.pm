# Everything that waits for a server or a load driver runs in attempt(), and so has a deadline.
# Servers and drivers end with their objects, so work that is given up leaves nothing running.
package Bench::Deadline;

use strict;
use warnings;

use Bench::Tools qw(progress);
use Carp         qw(croak);
use Exporter     qw(import);
use POSIX        qw(ceil sigaction SIGALRM);

our @EXPORT_OK = qw(attempt attempt_case failures);

# The first alarm may be caught by an eval, or be followed by a destructor that hangs too.
my $AGAIN_SECONDS = 15;

# In multiples of --patience.
my $CASE_PATIENCE = 5;

my @failures;

# A line for each attempt that has failed.
sub failures {
	return @failures;
}

# Returns the code's one result, or undef if it dies or takes longer.  Attempts do not nest.
sub attempt {
	my ($what, $seconds, $code) = @_;
	my $result;

	# A handler in %SIG would not run while libpq waits.
	sigaction(SIGALRM, POSIX::SigAction->new(sub { alarm $AGAIN_SECONDS; die "not done in $seconds s\n" }))
	  or croak "sigaction: $!";
	my $is_done = eval { alarm ceil($seconds); $result = $code->(); alarm 0; 1 };
	alarm 0;
	return $result if $is_done;

	progress("FAILED: $what: $@" =~ s/\n\z//r);
	push @failures, "$what: " . $@ =~ s/\n.*//sr;
	return undef;    ## no critic (ProhibitExplicitReturnUndef)
}

# For a case that has a server to itself, from its start to its end.
sub attempt_case {
	my ($what, $options, $code) = @_;
	return attempt($what, $CASE_PATIENCE * $options->{patience}, $code);
}

1;
