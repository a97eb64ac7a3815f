# The client's side of enqueue and withdraw. A request is a hash of its lock and
# the facts that Caller's start_acquire takes, among them its id, "request".
#
# Each request in a call gets a line of the history. Its value is what a blocking
# call would give, or "waiting", or "refused" if it had been withdrawn. That of
# withdraw is "withdrawn", or the token that it left alone.
package Chaos::Traffic::Requests;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::System qw(nap one_of);
use Lockfence::Wait qw(now);

our @EXPORT_OK = qw(start_enqueue enqueue start_withdraw is_grant release_grant give_up pursue);

my $ENQUEUE = q{
	SELECT CASE WHEN state <> 'granted' THEN nullif(state, 'held')
	            WHEN $1::jsonb -> (ordinality::integer - 1) -> 'count' IS NULL THEN token::text
	            ELSE (SELECT string_agg(name || ':' || token, ',') FROM unnest(names) AS name) END,
	       CASE WHEN state = 'refused' THEN nullif(sqlstate, '55000') END
	FROM lockfence.enqueue($1::jsonb, $2) WITH ORDINALITY ORDER BY ordinality};
my $WITHDRAW = q{SELECT CASE WHEN withdrawn THEN 'withdrawn' ELSE token::text END FROM lockfence.withdraw($1)};

# No text here needs escaping, and JSON::PP would cost more than the call.
sub _fields
{
	my ($request) = @_;
	return join ',',
	  sprintf('"id":"%s","holder":"%s","names":["%s"]',
		$request->{request}, $request->{holder} // $request->{request}, $request->{lock} =~ s/,/","/gr),
	  map({ qq{"$_":$request->{$_}} } grep { $request->{$_} } qw(ttl count max_holders)),
	  $request->{run} ? qq{"run":"$request->{run}"} : (),
	  $request->{shared} ? '"shared":true' : (),
	  $request->{volatile} ? '"durable":false' : (),
	  $request->{last_try} ? '"queue":false' : ();
}

sub _as_json
{
	my @requests = @_;
	return '[' . join(',', map { '{' . _fields($_) . '}' } @requests) . ']';
}

sub start_enqueue
{
	my ($caller, $wait, @requests) = @_;
	$caller->ensure_connected;
	return $caller->start_each(
		enqueue => [ map { +{ %{$_}, wait => $wait } } @requests ],
		$ENQUEUE, _as_json(@requests), "$wait s");
}

sub enqueue
{
	my ($caller, @call) = @_;
	start_enqueue($caller, @call);
	return $caller->finish_each;
}

sub start_withdraw
{
	my ($caller, @requests) = @_;
	$caller->ensure_connected;
	return $caller->start_each(
		withdraw => [ map { +{ %{$_}{qw(lock request count volatile)} } } @requests ],
		$WITHDRAW, _as_json(@requests));
}

sub is_grant
{
	my ($answer) = @_;
	return ($answer // '') =~ /\d\z/;
}

sub release_grant
{
	my ($caller, $request, $answer) = @_;
	return if !is_grant($answer);
	my %tokens = $answer =~ /:/ ? split /[:,]/, $answer : map { $_ => $answer } split /,/, $request->{lock};
	$caller->release($_, $tokens{$_}, volatile => $request->{volatile}) for sort keys %tokens;
	return;
}

# Withdraws, through any outage, and releases the grants whose replies were lost.
sub give_up
{
	my ($caller, @requests) = @_;
	while (@requests)
	{
		start_withdraw($caller, @requests);
		my @answers = $caller->finish_each;
		if (!$caller->was_unknown)
		{
			release_grant($caller, $_, shift @answers) for @requests;
			last;
		}
		$caller->consider_moving;
		nap(0.1);
	}
	return;
}

# Repeats the open requests, on any of the connections, and passes each one that
# is decided to $decided with its answer. After so many seconds it makes a last
# try, or gives up.
sub pursue
{
	my ($callers, $seconds, $decided, @open) = @_;
	my $deadline = now() + $seconds;
	while (@open)
	{
		my $caller = one_of(@{$callers});
		my $is_late = now() > $deadline;
		my $last_try = $is_late && rand() < 0.3;
		my @answers = enqueue($caller, $is_late ? 0 : one_of(0, 0.2), map { +{ %{$_}, last_try => $last_try } } @open);
		my $was_unknown = $caller->was_unknown;
		for my $request (splice @open)
		{
			my $answer = shift @answers;
			my $is_open = defined $answer ? $answer eq 'waiting' : $was_unknown;
			$is_open ? push @open, $request : $decided->($request, $answer);
		}
		return give_up($caller, @open) if $is_late && (!$was_unknown || rand() < 0.3);
		nap($was_unknown ? 0.1 : rand 0.01) if @open;
	}
	return;
}

1;
