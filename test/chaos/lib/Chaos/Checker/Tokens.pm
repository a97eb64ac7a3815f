# Guarantee 2: tokens only rise, across all locks.
package Chaos::Checker::Tokens;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::Checker::Search qw(highest_below);
use Chaos::History qw(parse_line);

our @EXPORT_OK = qw(check_tokens);

sub check_tokens
{
	my ($grants, $verdict) = @_;
	my $highest_before = highest_below($grants, 'token', 'got');
	my %first_with;
	for my $grant (@{$grants})
	{
		$verdict->judged(2);
		my $first = $first_with{ $grant->{token} } //= $grant;
		my $highest = $highest_before->($grant->{asked});
		if ($first != $grant)
		{
			$verdict->violation(2, 'two requests were given one token', _calls($first, $grant));
		}
		elsif ($highest && $highest->{token} > $grant->{token})
		{
			$verdict->violation(2, 'a token is lower than one returned before it was asked for',
				_calls($highest, $grant));
		}
	}
	return;
}

sub _calls
{
	my @grants = @_;
	return map { parse_line($_) } map { @{ $_->{lines} } } @grants;
}

1;
