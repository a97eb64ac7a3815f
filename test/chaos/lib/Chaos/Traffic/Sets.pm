# Workloads that take many locks in one call.
package Chaos::Traffic::Sets;

use strict;
use warnings FATAL => 'all';

use List::Util qw(shuffle uniq);

use Chaos::System qw(nap one_of);

my @POOL = map { "set-$_" } 0 .. 11;
my $GRANTS = q{string_to_array($1, ','), string_to_array($2, ',')::bigint[]};

sub workloads
{
	return map { +{ %{$_}, needs => 'extension' } } (
		{ name => 'set-taker', clients => 3, round => \&_take_some },
		{ name => 'partial-set', sessions => 2, round => \&_ask_for_a_partly_held_set },
		{ name => 'opposed-sets', sessions => 3, round => \&_wait_in_opposite_orders, stalls => 1 });
}

# Returns the tokens by name.
sub _take
{
	my ($caller, $names, %facts) = @_;
	my $answer = $caller->acquire_with_retries(join(',', @{$names}), %facts) or return {};
	return { $facts{function} eq 'acquire_any' ? split /[:,]/, $answer : map { $_ => $answer } @{$names} };
}

# Calls renew_all or release_all, whose value is the names for which it said true.
sub _ask_of_all
{
	my ($caller, $function, $tokens, %facts) = @_;
	my @names = keys %{$tokens} or return;
	my @tokens = @{$tokens}{@names};
	my ($column, $more) = $facts{ttl} ? ('renewed', ', $3') : ('released', '');
	$caller->ensure_connected;
	return $caller->call(
		$function => join(',', @names),
		{ %facts, token => join ',', @tokens },
		"SELECT string_agg(name, ',') FROM lockfence.$function($GRANTS$more) WHERE $column",
		join(',', @names), join(',', uniq(@tokens) == 1 ? $tokens[0] : @tokens),
		$facts{ttl} ? "$facts{ttl} s" : ());
}

# Sets, choices and single locks compete for one pool of names.
sub _take_some
{
	my ($caller) = @_;
	my @names = (shuffle @POOL)[ 0 .. rand 4 ];
	my %facts = (ttl => one_of(0.1, 0.3), wait => one_of(0, 0, 0.005, 0.5), ephemeral => rand() < 0.1);
	my @all = (function => 'acquire_all', form => one_of(qw(try try try strict procedure)));
	my @any = (function => 'acquire_any', count => 1 + int rand 3);
	my $tokens =
		rand() < 0.2
	  ? _take($caller, [ $names[0] ], %facts, function => 'acquire')
	  : _take($caller, \@names, %facts, rand() < 0.6 ? @all : @any);
	return nap(0.002) if !%{$tokens};

	# A lock that is lost must not stop the rest.
	my $one = one_of(sort keys %{$tokens});
	$caller->queue($one) if rand() < 0.2;
	$caller->release($one, $tokens->{$one}) if rand() < 0.1;
	_ask_of_all($caller, 'renew_all', $tokens, ttl => 0.3) if rand() < 0.5;
	$caller->is_held($one, $tokens->{$one}) if rand() < 0.5;
	return if rand() < 0.005;
	_ask_of_all($caller, 'release_all', $tokens);
	$caller->is_held($one, $tokens->{$one}) if rand() < 0.2;
	return;
}

# A refused set leaves nothing held, and a choice passes over only what is held.
sub _ask_for_a_partly_held_set
{
	my ($holder, $rival) = @_;
	my @names = map { 'partial-' . $holder->new_label } 1 .. 4;
	my $held = _take($holder, [ $names[1] ], function => 'acquire_all', ttl => 0.1);
	_ask_of_all($holder, 'renew_all', $held, ttl => 5);
	my $whole = $rival->acquire(join(',', @names), function => 'acquire_all', ttl => 5);
	$held = { map { $_ => $whole } @names } if $whole;
	my $chosen = $rival->acquire(join(',', @names), function => 'acquire_any', count => 2, ttl => 5);
	nap(0.15);
	$rival->acquire($names[1], ttl => 0.1);
	_ask_of_all($holder, 'release_all', { %{$held}, split /[:,]/, $chosen // '' });
	$rival->acquire($names[ rand @names ], ttl => 0.1);
	return;
}

# Waiters that each took a name at a time would hold each other up for good.
sub _wait_in_opposite_orders
{
	my ($holder, @waiters) = @_;
	my @names = map { 'opposed-' . $holder->new_label } 1 .. 2;
	my @set = (function => 'acquire_all', ttl => 0.1);
	$holder->acquire(join(',', @names), @set) or return;
	for my $waiter (@waiters)
	{
		@names = reverse @names;
		$waiter->start_acquire(join(',', @names), @set, wait => $waiter->patience, behind => 'set');
	}
	$_->finish for @waiters;
	return;
}

1;
