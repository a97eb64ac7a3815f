# Turns a line of the history into calls on one lock each, in the few kinds
# that the rules know: a way of acquiring becomes "acquire", and a call for many
# locks becomes one for each.
#
# Such a call may have:
#   shared, set  which function it came from
#   unneeded     it did not get the lock, but not because that was held
#   done         its run was said to be complete
#   queued       it came from enqueue or withdraw
#   waiting      it was not decided, and has a place
#   withdrawn    withdraw said true
#
# An enqueue that was refused for an earlier withdrawal has the kind "refused".
# A fail is a release, which may have a detail and a delay.
# A library's block is an acquire, and its transaction a write.
package Chaos::Checker::Calls;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first uniq);

use Chaos::History qw(parse_line);

our @EXPORT_OK = qw(call_on);

my %NARROW = (
	acquire_all => sub { my ($call) = @_; @{$call}{qw(kind set)} = qw(acquire all) },
	acquire_shared => sub { my ($call) = @_; @{$call}{qw(kind shared)} = ('acquire', 1) },
	acquire_any => \&_narrow_choice,
	acquire_once => \&_narrow_run,
	enqueue => \&_narrow_enqueue,
	withdraw => \&_narrow_withdrawal,
	renew_all => \&_narrow_list,
	release_all => \&_narrow_list,
	(map { $_ => \&_narrow_run } qw(hold once lead share_out)),
	transaction => sub { my ($call) = @_; $call->{kind} = 'write' },
	fail => sub { my ($call) = @_; $call->{kind} = 'release' },
	watch => sub { my ($call) = @_; $call->{token} = $call->{value} if $call->{outcome} eq 'ok' });

sub call_on
{
	my ($name, $line) = @_;
	my $call = parse_line($line);
	my $narrow = $NARROW{ $call->{kind} } or return $call;
	$narrow->($call, $name, split /,/, $call->{lock});
	return $call;
}

sub _narrow_choice
{
	my ($call, $name, @names) = @_;
	@{$call}{qw(kind set)} = qw(acquire any);
	return if $call->{outcome} ne 'ok';

	my %tokens = split /[:,]/, $call->{value};
	$call->{misshapen} = keys %tokens > $call->{count} || uniq(values %tokens) > 1;
	return $call->{value} = $tokens{$name} if $tokens{$name};

	shift @names while $names[0] ne $name;
	$call->{outcome} = 'no';
	$call->{unneeded} = keys %tokens >= $call->{count} && !any { $tokens{$_} } @names;
	return;
}

sub _narrow_run
{
	my ($call) = @_;
	$call->{kind} = 'acquire';
	@{$call}{qw(outcome done unneeded)} = ('no', 1, 1) if $call->{value} eq 'done';
	return;
}

# An enqueue may return before its wait is over, so that proves nothing.
sub _narrow_enqueue
{
	my ($call, $name, @names) = @_;
	delete $call->{wait};
	$call->{queued} = 1;
	return $call->{kind} = 'refused' if $call->{value} eq 'refused';
	@{$call}{qw(outcome waiting)} = ('no', 1) if $call->{value} eq 'waiting';
	return _narrow_choice($call, $name, @names) if $call->{count};
	$call->{set} = 'all' if @names > 1;
	return _narrow_run($call);
}

# The token of a choice is for only some of its locks.
sub _narrow_withdrawal
{
	my ($call) = @_;
	$call->{queued} = 1;
	$call->{withdrawn} = $call->{value} eq 'withdrawn';
	$call->{token} = $call->{value} if $call->{outcome} eq 'ok' && !$call->{withdrawn} && !$call->{count};
	return;
}

sub _narrow_list
{
	my ($call, $name, @names) = @_;
	$call->{kind} =~ s/_all//;
	$call->{token} = (split /,/, $call->{token})[ first { $names[$_] eq $name } keys @names ];
	$call->{outcome} = 'no' if $call->{outcome} eq 'ok' && !any { $_ eq $name } split /,/, $call->{value};
	return;
}

1;
