# Random calls of every kind, held against a model of holders and queues. LOCKFENCE_SEED sets the seed.

use strict;
use warnings FATAL => 'all';

use List::Util qw(any first min shuffle);
use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $STEPS        = 700;
my $MOST_WAITERS = 7;
my @NAMES        = qw(a b c d);

my $seed = $ENV{LOCKFENCE_SEED} // 1;
srand $seed;
note "LOCKFENCE_SEED=$seed";

my $server = Lockfence::Server->new;
my (@grants, @waiters, @idle_sessions, %seen);
my $calls = 0;

sub one_of { my (@choices) = @_; return $choices[ rand @choices ]; }

sub is_available {
	my ($call, $name) = @_;
	my @holders = grep { $_->{name} eq $name } @grants;
	my $head    = first { any { $_ eq $name } @{ $_->{names} } } @waiters;

	return $head == $call && @holders < min map { $_->{capacity} } $call, @holders;
}

# Grants what the model would, and returns the calls that it has served.
sub serve {
	my @served;

	for my $call (@{ [@waiters] }) {
		my @available = grep { is_available($call, $_) } @{ $call->{names} };

		next if @available < ($call->{count} ? 1 : @{ $call->{names} });
		splice @available, $call->{count} if $call->{count} && @available > $call->{count};
		push @grants, map { { name => $_, %{$call}{qw(holder capacity)} } } @available;
		@waiters = grep { $_ != $call } @waiters;
		push @served, $call;
	}
	return @served;
}

sub random_call {
	my ($wait) = @_;
	my @names  = (shuffle @NAMES)[ 0 .. rand 3 ];
	my $most   = one_of(1, 2, 3, undef, undef);
	my $holder = 'h' . ++$calls;
	my $list   = q['{] . join(q{,}, @names) . q[}'];
	my $terms  = "'$holder', ttl => '1 hour', wait => '$wait'";
	my %shared = (
		names    => [ $names[0] ],
		capacity => $most // 10_000,
		sql      => "try_acquire_shared('$names[0]', $terms, max_holders => " . ($most // 'NULL') . ')'
	);
	my $call = one_of(
		{%shared}, {%shared}, {%shared},
		{ names => [ $names[0] ], sql => "try_acquire('$names[0]', $terms)" },
		{ names => \@names,       sql => "try_acquire_all($list, $terms)" },
		{ names => \@names,       sql => "acquire_any($list, $terms, count => 2)", count => 2 },
	);
	return { capacity => 1, holder => $holder, %{$call} };
}

sub ask {
	my $waits = @waiters < $MOST_WAITERS && rand() < 0.6;
	my $call  = random_call($waits ? '1 hour' : '0');

	$call->{session} = pop @idle_sessions // $server->session;
	$call->{session}->start("SELECT * FROM lockfence.$call->{sql}");
	push @waiters, $call;
	my @served = serve();
	return @served if @served || $waits;
	$seen{refusal}++;
	return pop @waiters;
}

sub release {
	my $grant = one_of(@grants) // return;

	$server->run(
		'SELECT lockfence.release(name, token) FROM lockfence.grants WHERE name = $1 AND holder = $2',
		@{$grant}{qw(name holder)});
	@grants = grep { $_ != $grant } @grants;
	my @served = serve();
	$seen{'several served at once'}++ if @served > 1;
	return @served;
}

sub force_release {
	my $name = one_of(@NAMES);

	$server->run('SELECT lockfence.force_release($1)', $name);
	@grants = grep { $_->{name} ne $name } @grants;
	return serve();
}

sub cancel {
	my $call = one_of(@waiters) // return;

	$server->run('SELECT pg_cancel_backend($1)', $call->{session}->pid);
	@waiters = grep { $_ != $call } @waiters;
	my @served = serve();
	$seen{'served by a cancel'}++ if @served;
	return $call, @served;
}

sub replace_keeper {
	$server->run('SELECT lockfence.ping()');
	$server->terminate($server->keeper);
	return;
}

sub expected {
	my @lines = map { "$_->{name} $_->{holder}" } @grants;

	for my $name (@NAMES) {
		my @queue = grep { any { $_ eq $name } @{ $_->{names} } } @waiters;
		push @lines, map { "$name $queue[$_]{holder} waits at " . ($_ + 1) } keys @queue;
	}
	return join "\n", sort @lines;
}

sub actual {
	return join "\n", sort split /\n/, $server->run(<<~'SQL');
		SELECT name || ' ' || holder FROM lockfence.grants
		UNION ALL SELECT name || ' ' || holder || ' waits at ' || place FROM lockfence.waiters
		SQL
}

my @steps = ((\&ask) x 24, (\&release) x 18, (\&force_release) x 3, (\&cancel) x 4, \&replace_keeper);
my $step  = 0;

while (++$step <= $STEPS) {
	for my $call (one_of(@steps)->()) {
		$call->{session}->finish;
		push @idle_sessions, $call->{session};
	}
	last if !eval { wait_until('the server agrees', sub { actual() eq expected() }) };
}
is(actual(), expected(), 'holders and queues are as the model has them');
is($step,    $STEPS + 1, 'after every step');
ok($seen{$_}, "the steps included: $_") for 'refusal', 'several served at once', 'served by a cancel';

done_testing();
