# The one way in which tests wait for something.
package Lockfence::Wait;

use strict;
use warnings;

use Carp        qw(croak);
use Exporter    qw(import);
use Time::HiRes qw(clock_gettime sleep CLOCK_MONOTONIC);

our @EXPORT_OK = qw(wait_until now $PATIENCE);

# Seconds after which a test takes something to have hung.
our $PATIENCE = $ENV{PG_TEST_TIMEOUT_DEFAULT} || 90;

my $CLOCK = CLOCK_MONOTONIC;

sub now { return clock_gettime($CLOCK); }

# Polls until the code returns a true value, and returns that.  Dies if it never does.
sub wait_until {
	my ($what, $condition, $seconds) = @_;
	my $deadline = now() + ($seconds // $PATIENCE);
	my $pause    = 0.01;
	my $value;

	until ($value = $condition->()) {
		croak "timed out waiting until $what" if now() > $deadline;
		sleep $pause;
		$pause *= 1.5 if $pause < 0.1;
	}
	return $value;
}

1;
