# The client libraries: one leader, and shards that are shared out.

use strict;
use warnings;

use Lockfence::Scenarios qw(:all);
use Lockfence::Test      qw(new_node wait_until);
use Test::More;

my $TTL    = 4;
my @SHARDS = map { "shard $_" } 1 .. 4;

set_up(new_node('main', conf => "log_statement = none\n"));

sub candidate {
	my ($seat, $holder, @options) = @_;
	my $client = $seat->client(holder => $holder, @options);
	return ($client, $client->start(lead => (name => 'boss', ttl => $TTL, obedient => 1)));
}

# The blocks of these calls that began while another one of the same lock was running.
sub overlaps {
	my (@calls) = @_;
	my (%terms, @overlaps);

	for my $call (@calls) {
		my %left_at = map { $_->{block} => $_->{at} } $call->events('left');
		push @{ $terms{ $_->{name} } }, { %{$_}, left_at => $left_at{ $_->{block} } }
			for $call->events('entered');
	}
	for my $name (sort keys %terms) {
		my @terms = sort { $a->{token} <=> $b->{token} } @{ $terms{$name} };
		push @overlaps, map { "$name under token $terms[$_]{token}" }
			grep { $terms[$_]{at} < ($terms[ $_ - 1 ]{left_at} // 'inf') } 1 .. $#terms;
	}
	return "@overlaps";
}

scenario 'a leader', sub {
	my ($seat) = @_;
	my $relay  = $seat->relay;
	my $leader = sub { $seat->client->must(leader => (name => 'boss')) };

	is($leader->(), 'null', 'is nobody at first');
	my ($first, $first_call) = candidate($seat, 'first');
	$first_call->block;
	my ($next, $next_call) = candidate($seat, 'next', relay => $relay);
	$seat->await_waiters('boss');
	is($leader->(), 'first', 'is known to all');

	$first_call->block->leave;
	$next_call->block;
	is($leader->(), 'next', 'steps down when its work returns');

	$seat->await_waiters('boss');
	$relay->silence;
	$first_call->block(2);
	is($leader->(), 'first', 'is replaced when it is cut off');
	$relay->resume;

	$seat->await_waiters('boss');
	$first->must('close');
	is($first_call->outcome, 'ok', 'returns when it is closed');
	cmp_ok($next_call->block(2)->token, '>', $first_call->block(2)->token, 'stands again after a loss');
	is(overlaps($first_call, $next_call), q{}, 'is alone at any time');
	is($next_call->block(2)->raise->outcome . $seat->leftovers, 'WorkFailed', 'and ends with an exception of its work');
};

sub member {
	my ($seat, %option) = @_;
	my $group  = delete $option{group} // 'group';
	my $names  = delete $option{names} // \@SHARDS;
	my $ttl    = delete $option{ttl}   // 3600;
	my $client = $seat->client(%option);
	my $call   = $client->start(share_out => (group => $group, names => $names, ttl => $ttl, obedient => 1));
	return { client => $client, call => $call };
}

sub shares {
	my (@members) = @_;
	return join q{ }, sort { $b <=> $a } map { scalar $_->{call}->blocks } @members;
}

sub settles_on {
	my ($expected, $what, @members) = @_;
	my $has_settled = eval { wait_until("the shares are $expected", sub { shares(@members) eq $expected }) };
	return is($has_settled ? $expected : shares(@members), $expected, $what);
}

scenario 'shards', sub {
	my ($seat) = @_;
	my $mortal = $seat->process;
	my @members = (member($seat));

	settles_on('4', 'all go to a single member', @members);
	push @members, member($seat), member($seat, worker => $mortal, ttl => $TTL);
	settles_on('2 1 1', 'are shared out among three', @members);

	my $terms  = sub { scalar map { $_->{call}->events('entered') } @members };
	my $before = $terms->();
	my @others = map { member($seat, group => 'group/b', names => [qw(x y)]) } 1 .. 3;
	settles_on('1 1 0', 'of another group are shared out by themselves', @others);
	$seat->await_renewals('group/members', 1);
	is(shares(@members) . ', ' . $terms->(), "2 1 1, $before", 'and move none of ours');
	$_->{client}->start('close') for @others;

	push @members, member($seat);
	settles_on('1 1 1 1', 'are handed to a member that joins', @members);
	$members[0]{client}->must('close');
	is($members[0]{call}->outcome, 'ok', 'are given back by a member that closes');
	settles_on('2 1 1', 'at once, since its leases last an hour', @members[ 1 .. 3 ]);
	is(overlaps(map { $_->{call} } @members), q{}, 'have one worker at any time');

	$mortal->kill9;
	settles_on('2 2', 'are taken over from a member that dies', @members[ 1, 3 ]);

	my ($lost) = $members[1]{call}->blocks;
	$lost->leave;
	$lost->call->await('gives a shard back', sub { !grep { $_->token == $lost->token } $lost->call->blocks });
	settles_on('2 2', 'are worked on again if the work returns', @members[ 1, 3 ]);

	is(($members[1]{call}->blocks)[0]->raise->outcome, 'WorkFailed', 'pass an exception of the work on');
	settles_on('4 0', 'and then go to the others', @members[ 1, 3 ]);
};

done_testing();
