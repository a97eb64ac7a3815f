# Guarantee 2: tokens only rise, across all locks, and stay under 2^53.
package Chaos::Checker::Tokens;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::Checker::Search qw(highest_below);
use Chaos::History qw(parse_line);

our @EXPORT_OK = qw(tokens_issued check_tokens);

my $LIMIT = 2**53;

# Takes one lock's acquires in order of their start. A token is asked for when
# its request is first sent.
sub tokens_issued
{
	my ($acquires) = @_;
	my (%first_try, @issued);
	for my $call (@{$acquires})
	{
		my $first = $first_try{ $call->{request} } //= $call;
		next if $call->{outcome} ne 'ok';
		push @issued,
		  {
			token => 0 + $call->{value},
			request => $call->{request},
			asked => 0 + $first->{start},
			got => 0 + $call->{end},
			lines => $first == $call ? $call->{line} : "$first->{line}\n$call->{line}",
		  };
	}
	return @issued;
}

sub check_tokens
{
	my ($issued, $verdict) = @_;
	my $highest_before = highest_below($issued, 'token', 'got');
	my %first_with;
	for my $issue (@{$issued})
	{
		my $first = $first_with{ $issue->{token} } //= $issue;
		my $highest = $highest_before->($issue->{asked});
		$verdict->judged(2) if $first == $issue;
		$verdict->violation(2, 'a token is too large for a double', _calls($issue)) if $issue->{token} >= $LIMIT;
		if ($first->{request} ne $issue->{request})
		{
			$verdict->violation(2, 'two requests were given one token', _calls($first, $issue));
		}
		elsif ($highest && $highest->{token} > $issue->{token})
		{
			$verdict->violation(2, 'a token is lower than one returned before it was asked for',
				_calls($highest, $issue));
		}
	}
	return;
}

sub _calls
{
	my @issued = @_;
	return map { parse_line($_) } map { split /\n/, $_->{lines} } @issued;
}

1;
