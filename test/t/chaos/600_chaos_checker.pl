# The history checker, on small made-up histories: each guarantee's violations
# are found, and the nearest legal histories are let through.
use strict;
use warnings FATAL => 'all';

use FindBin qw($RealBin);
use lib "$RealBin/../../chaos/lib";

use File::Temp qw(tempdir);
use Test::More;

use Chaos::Checker;
use Chaos::History qw(read_lines);
use Chaos::System qw(write_file);

# Unless a line says otherwise, it is a request of its own, on node a.
sub verdict_on
{
	my @lines = @_;
	my $checker = Chaos::Checker->new(bound => 2);
	my $number = 0;
	$checker->add_line(s/\A(\S+ \S+ \S+)/"$1 node=a request=" . ++$number/er) for @lines;
	return $checker->verdict;
}

sub breaks
{
	my ($guarantee, $name, @lines) = @_;
	return is(join(' ', verdict_on(@lines)->violated), $guarantee, "$guarantee is broken: $name");
}

sub legal
{
	my ($name, @lines) = @_;
	return is(join(' ', verdict_on(@lines)->violated), '', "legal: $name");
}

# Other clients' calls succeed from second 1 to second 9.
my @BUSY = map { "$_ read other => $_ ok 0" } map { 1 + $_ / 20 } 0 .. 160;
my $GRANT = '1 acquire L ttl=10 => 2 ok 1';
my $RESTART = '3 restart - => 4 ok clocks-agree';
my $SKEWED_RESTART = '3 restart - => 4 ok clocks-differ';

subtest 'one holder' => sub {
	my $rival = '5 acquire L ttl=10 => 6 ok 2';
	breaks(1, 'a second grant within the lease', $GRANT, $rival);
	breaks(1, 'a second grant after a failover', $GRANT, $RESTART, $rival);
	breaks(1, 'a refused release frees nothing', '1 acquire L ttl=10 => 2 ok 1',
		'3 release L token=9 => 4 no -', $rival);
	breaks(1, 'a renewed lease', '1 acquire L ttl=2 => 2 ok 1', '2 renew L token=1 ttl=9 => 3 ok 1',
		$rival);
	breaks(1, 'an old token is honoured', '7 is_held L token=1 => 8 ok 1', $rival);
	legal('an answer that came after the lease', $GRANT, '5 acquire L ttl=10 => 11.5 ok 2');
	legal('an unknown release', $GRANT, '3 release L token=1 => Inf unknown killed', $rival);
	legal('an unknown renewal', '1 acquire L ttl=2 => 2 ok 1',
		'2 renew L token=1 ttl=9 => 3 unknown LF003', $rival);
	legal('a failover between clocks that differ', $GRANT, $SKEWED_RESTART, $rival);
	legal('a crash forgets a grant that is not durable',
		'1 acquire L ttl=10 volatile=1 => 2 ok 1', $RESTART, $rival);

	my $ephemeral = '1 acquire L ttl=10 ephemeral=1 by=s => 2 ok 1';
	legal('an ephemeral grant whose session fell silent', $ephemeral, $rival);
	breaks(1, 'an ephemeral grant whose session lived', $ephemeral, $rival,
		'7 read L by=s => 8 ok 0');

	my $original = '1 acquire L ttl=10 ephemeral=1 request=r by=s => 2 ok 1';
	my $repeat = '2 acquire L ttl=10 ephemeral=1 request=r';
	breaks(1, 'an ephemeral grant that a second connection repeated', $original, "$repeat by=t => 3 ok 1", $rival);
	legal('one that its own connection repeated', $original, "$repeat by=s => 3 ok 1", $rival);
	legal('one whose repeat may never have arrived', $original, "$repeat by=t => 3 unknown lost", $rival);
};

subtest 'tokens only rise' => sub {
	my $high = '1 acquire M ttl=1 => 2 ok 7';
	breaks(2, 'a lower token on another lock', $high, '3 acquire L ttl=1 => 4 ok 6');
	breaks(2, 'one token twice', $high, '1 acquire L ttl=1 => 2 ok 7');
	breaks(2, 'a token of 2^53', '1 acquire L ttl=1 => 2 ok 9007199254740992');
	breaks(2, 'a restored snapshot goes back', $high, '0.5 lost - => 2.5 ok -', '3 acquire L ttl=1 => 4 ok 6');
	legal('the highest token there is', $high, '3 acquire L ttl=1 => 4 ok 9007199254740991');
	legal('calls that overlap', $high, '1.5 acquire L ttl=1 => 4 ok 6');
	legal('a retry of an earlier request', $high,
		'0.5 acquire L ttl=9 request=r => 0.6 unknown lost',
		'3 acquire L ttl=9 request=r => 4 ok 6');
	legal('a deposed primary grants without durability', $high,
		'0.5 deposed - => 5 ok -', '3 acquire L ttl=1 volatile=1 => 4 ok 6');
};

subtest 'a returned token is already safe' => sub {
	my $window = '3 no-quorum - => 6 ok -';
	breaks(3, 'a grant with no quorum', $window, '4 acquire L ttl=1 => 5 ok 1');
	breaks(3, 'is_held with no quorum', $GRANT, $window, '4 is_held L token=1 => 5 ok 1');
	breaks(3, 'a grant lost in a crash', $GRANT, $RESTART, '5 renew L token=1 ttl=1 => 6 no -');
	breaks(3, 'a release lost in a crash', $GRANT, '2 release L token=1 => 2.5 ok 1',
		$RESTART, '5 is_held L token=1 => 6 ok 1');
	breaks(3, 'watch shows a grant made with no quorum', $window, '4 acquire L ttl=9 => 7 ok 1', '5 watch L wait=0 => 5.5 ok 1');
	breaks(3, 'watch shows one whose call failed', $window, '4 acquire L ttl=9 => 5.8 unknown 57014', '5 watch L wait=0 => 5.5 ok 1');
	legal('that call was sent before', $window, '2 acquire L ttl=9 => 2.5 unknown lost', '5 watch L wait=0 => 5.5 ok 1');
	legal('watch shows a grant from before', $GRANT, $window, '4 watch L wait=0 => 5 ok 1');
	legal('a call sent before the quorum went', $window, '2.9 acquire L ttl=1 => 5 ok 1');
	legal('a call answered after it returned', $window, '4 acquire L ttl=1 => 6.1 ok 1');
	legal('a call to the successor', $window, '4 acquire L ttl=1 node=b => 5 ok 1');
	legal('a refusal by a deposed primary', '3 deposed - node=b => 7 ok -',
		$GRANT, '5 renew L token=1 ttl=1 node=b => 6 no -');
};

subtest 'lock calls stand outside the transaction' => sub {
	my $blocked = '1 acquire L ttl=1 behind=caller => 9 unknown timeout';
	breaks(4, 'ROLLBACK undid a grant', '1 acquire L ttl=10 rolled_back=1 => 2 ok 1',
		'3 is_held L token=1 => 4 no -');
	breaks(4, "the caller's write was committed", '1 leftovers L => 2 ok 1');
	breaks(4, 'a stalled caller blocks another', $blocked, @BUSY);
	legal('the whole machine stalled', $blocked);
};

subtest "leases run on the server's clock" => sub {
	my $late = '13 is_held L token=1 => 14 ok 1';
	breaks(5, 'a lease ended early', $GRANT, '5 is_held L token=1 => 6 no -');
	breaks(5, 'a guard was refused early', $GRANT, '5 guard L token=1 => 6 no LF001');
	breaks(5, 'a clock step stretched a lease', $GRANT, '3 fault - name=step-clock => 4 ok -',
		$late);
	breaks(5, 'an ended lease came back', $GRANT, '11.1 is_held L token=1 => 11.2 no -',
		'11.3 renew L token=1 ttl=1 => 11.4 ok 1');
	breaks(5, "a waiter's lease ran from its arrival", $GRANT,
		'3 acquire L ttl=5 wait=20 => 12 ok 2', '13 is_held L token=2 => 14 no -');
	legal('an unknown renewal took effect', $GRANT, '3 renew L token=1 ttl=5 => 4 unknown lost',
		$late);
	legal('a restart between clocks that differ', $GRANT, $SKEWED_RESTART, $late);
	legal('either answer while the end is in doubt', $GRANT,
		'11.1 is_held L token=1 => 11.9 no -', '11.2 is_held L token=1 => 11.8 ok 1');
};

subtest 'waiters are served in order' => sub {
	my $waiter = '1 acquire L ttl=0.1 wait=20 request=w';
	my $seen = '2 queue L => 3 ok w';
	my $newcomer = '4 acquire L ttl=0.1 => 5 ok 1';
	breaks(6, 'a newcomer went first', "$waiter => 9 ok 2", $seen, $newcomer);
	breaks(6, 'a waiter was passed over for good', "$waiter => 21 no -", $seen, $newcomer);
	breaks(6, 'two waiters changed places', "$waiter => 9 ok 2",
		'1 acquire L ttl=0.1 wait=20 request=x => 5 ok 1', '2 queue L => 3 ok w,x');
	legal('the waiter had not been seen to arrive', "$waiter => 9 ok 2", $newcomer);
	legal('the waiter may have left', "$waiter => 9 unknown 57014", $seen, $newcomer);

	my @held = ('0.5 acquire L ttl=60 => 0.6 ok 1', "$waiter => 21 no -", @BUSY);
	breaks(6, 'a release woke nobody', @held, '3 release L token=1 => 4 ok 1');
	legal('the release may have been lost', @held, '3 release L token=1 => 4 unknown lost');
};

subtest 'no write after a higher token' => sub {
	my $fresh = '1 write L fenced=1 token=2 => 2 ok 1';
	breaks(7, 'a stale write', $fresh, '3 write L fenced=1 token=1 => 4 ok 1');
	breaks(7, 'a write below a raised fence', '1 raise L fenced=1 token=2 => 2 ok 1',
		'3 write L fenced=1 token=1 => 4 ok 1');
	legal('overlapping commits', $fresh, '1.5 write L fenced=1 token=1 => 4 ok 1');
	legal('another key', $fresh, '3 write M fenced=1 token=1 => 4 ok 1');
	legal('a higher write that may have failed', '1 write L fenced=1 token=2 => 2 unknown lost',
		'3 write L fenced=1 token=1 => 4 ok 1');

	my $first = '1 write L fenced=1 token=2 count=5 => 4 ok 5';
	breaks(7, 'overlapping commits, by version', $first,
		'1 write L fenced=1 token=1 count=6 => 4 ok 6');
	breaks(7, 'a lost update', $first, '5 write L fenced=1 token=3 count=5 => 6 ok 6');
	breaks(7, 'a vanished write', $first, '5 write L fenced=1 token=3 count=5 => 6 ok 5');
	legal('an unknown write in between', $first, '5 write L fenced=1 token=3 count=7 => 6 ok 7');
};

subtest 'no guarded commit after the next grant' => sub {
	my $next = '3 acquire L ttl=1 => 4 ok 2';
	breaks(8, 'a late commit', $next, '5 write L guarded=1 token=1 => 6 ok -');
	breaks(8, "the successor's read missed a commit",
		'3 write L guarded=1 token=1 count=5 version=5 => 6 ok -',
		'5 write L guarded=1 token=2 count=5 version=6 => 7 ok -');
	legal('a commit that raced with the grant', $next, '3.5 write L guarded=1 token=1 => 6 ok -');
	legal('a late commit of unknown outcome', $next,
		'5 write L guarded=1 token=1 => 6 unknown lost');
};

subtest 'a stalled transaction delays by a bounded time' => sub {
	my $blocked = '1 raise L token=2 behind=writer => 9 unknown timeout';
	breaks(9, 'the successor stayed blocked', $blocked, @BUSY);
	legal('a short delay', '1 raise L token=2 behind=writer => 2.5 ok 1', @BUSY);
	legal('a delay for want of a quorum', $blocked, '2 no-quorum - => 8.5 ok -', @BUSY);
};

subtest 'a lagging standby is promoted' => sub {
	my $lost = '0.5 lost - => 2.5 ok -';
	legal('a grant is lost', $lost, $GRANT, '5 acquire L ttl=10 node=b => 6 ok 2');
	breaks(2, 'its token is given again', $lost, $GRANT, '5 acquire M ttl=10 node=b => 6 ok 1');
	breaks(1, 'a grant from before the lag is lost', '2.5 lost - => 3 ok -', $GRANT,
		'5 acquire L ttl=10 node=b => 6 ok 2');
	breaks(7, 'a lost token writes after its successor', $lost, $GRANT,
		'5 write L fenced=1 token=2 node=b => 6 ok t', '7 write L fenced=1 token=1 node=b => 8 ok t');
};

subtest 'a free lock is granted' => sub {
	my $refused = '13 acquire L ttl=1 => 14 no -';
	breaks('refusals', 'after a lease', $GRANT, $refused);
	breaks('refusals', 'after a release', $GRANT, '3 release L token=1 => 4 ok t', '5 acquire L ttl=1 => 6 no -');
	legal('an unknown call may hold it', '1 acquire L ttl=1 => 2 unknown lost', $refused);
	legal('a waiting set stands in its queue', '1 acquire_all L,M ttl=1 wait=20 => 21 no -', $refused);
};

subtest 'min_hold' => sub {
	my @held = ($GRANT, '3 release L token=1 min_hold=20 => 4 ok t');
	breaks('min_hold', 'a grant during it', @held, '15 acquire L ttl=1 => 16 ok 2');
	breaks('refusals', 'a refusal after it', @held, '23 acquire L ttl=1 => 24 no -');
	legal('a refusal during it', @held, '15 acquire L ttl=1 => 16 no -');
	legal('it was forced', @held, '5 force_release L token=1 => 6 ok t', '15 acquire L ttl=1 => 16 ok 2');
};

subtest 'watch' => sub {
	breaks('watch', 'a live grant is not shown', $GRANT, '3 watch L => 4 no -');
	breaks('watch', 'an early return', $GRANT, '3 watch L known=1 wait=5 => 4 ok 1');
	breaks('watch', 'a late return', '1 watch L known=1 wait=20 behind=holder => 9 no -', @BUSY);
	breaks(5, 'an ended grant is shown', $GRANT, '13 watch L => 14 ok 1');
	legal('a grant that came during the call', $GRANT, '1.5 watch L => 4 no -');
};

subtest 'sets' => sub {
	my $set = '1 acquire_all L,M ttl=10 request=r => 2 ok 1';
	my $rival = '5 acquire M ttl=1 => 6 ok 2';
	breaks(1, 'one of its locks is granted again', $set, $rival);
	breaks(5, 'a retry is refused', $set, '3 acquire_all L,M ttl=10 request=r => 4 no -');
	breaks('refusals', 'a refused set holds a lock', '1 acquire_all L,M ttl=10 => 2 no -', '5 acquire M ttl=1 => 6 no -');
	breaks(1, 'release_all spares a lock', $set, '3 release_all L,M token=1,1 => 11.5 ok L', '4 acquire M ttl=1 => 5 ok 2');
	breaks(5, 'renew_all loses a lock', $set, '3 renew_all L,M token=1,1 ttl=5 => 4 ok L');
	breaks('sets', 'a deadlock', '1 acquire_all L,M ttl=1 wait=20 behind=set => 9 unknown timeout', @BUSY,
		'0 acquire L ttl=60 => 0.5 ok 1', '0 acquire M ttl=60 => 0.5 ok 2');
	legal('all are released', $set, '3 release_all L,M token=1,1 => 4 ok M,L', $rival);

	my $choice = '3 acquire_any L,M,N count=1 ttl=1 => 4 ok';
	breaks('refusals', 'a choice skips a free lock', "$choice M:2");
	breaks('sets', 'a choice takes too many', "$choice L:2,M:2");
	legal('a choice skips a held lock', $GRANT, "$choice M:2");
};

subtest 'shared locks' => sub {
	my @readers = map { "$_ acquire_shared L ttl=10 => $_.5 ok $_" } 1, 2;
	breaks(1, 'a writer beside a reader', @readers, '3 acquire L ttl=1 => 4 ok 3');
	breaks(1, 'a reader beside a writer', $GRANT, '3 acquire_shared L ttl=1 => 4 ok 2');
	breaks('shared', 'one holder too many', @readers, '3 acquire_shared L ttl=1 max_holders=2 => 4 ok 3');
	breaks('shared', "another holder's limit", '0 acquire_shared L ttl=10 max_holders=1 => 0.5 ok 1', $readers[1]);
	breaks('refusals', 'a free slot is refused', @readers, '3 acquire_shared L ttl=1 max_holders=3 => 4 no -');
	breaks(8, "a reader commits after a writer's grant", '1 acquire_shared L ttl=2 => 9 ok 1',
		'3 acquire L ttl=1 => 4 ok 2', '5 write L guarded=1 token=1 => 6 ok -');
	legal("a reader commits after a fellow's grant", @readers, '5 write L guarded=1 token=1 => 6 ok -');
	legal('a full semaphore refuses', @readers, '3 acquire_shared L ttl=1 max_holders=2 => 4 no -');
};

subtest 'grace' => sub {
	my $grant = '1 acquire L ttl=2 grace=10 => 1.1 ok 1';
	my $outage = '2 outage - => 7 ok -';
	my @well = map { sprintf '%.2f acquire other%d ttl=1 => %.2f ok %d', $_ / 10 + 0.02, $_, $_ / 10 + 0.03, $_ < 10 ? 1 + $_ : 200 + $_ } 0 .. 90;
	breaks('grace', 'a rival gets in first', $grant, $outage, '7.1 acquire L ttl=1 => 8 ok 2');
	breaks('grace', 'the renewal is refused', $grant, $outage, '7.1 renew L token=1 ttl=2 => 8 no -');
	breaks('grace', 'it outlasts itself', $grant, $outage, '14 is_held L token=1 => 15 ok t');
	breaks('grace', 'it adds time while all is well', $grant =~ s/ok 1/ok 110/r,
		'5 is_held L token=110 => 6 ok t', @well);
	legal('the holder comes back', $grant, $outage, '7.1 renew L token=1 ttl=2 => 8 ok t');
	legal('the holder comes too late', $grant, $outage, '7.1 acquire L ttl=1 => 9.5 ok 2');

	my @restarted = ($grant =~ s/grace=10/grace=60/r, $outage, '1.9 restart - => 7.1 ok clocks-agree');
	breaks('grace', 'a rival gets in within 20 s of a restart', @restarted, '26 acquire L ttl=1 => 26.5 ok 2');
	legal('one gets in after them', @restarted, '26 acquire L ttl=1 => 27.5 ok 2');
	legal('or after the grace', $grant, @restarted[ 1, 2 ], '13 acquire L ttl=1 => 13.5 ok 2');
	legal('or after a renewal that may have reached the new server', @restarted,
		'6 renew L token=1 ttl=2 => 6.5 unknown LF003', '10 acquire L ttl=1 => 10.5 ok 2');
	legal('the lease ended before the outage', $grant, '3.5 outage - => 7 ok -', '7.1 acquire L ttl=1 => 8 ok 2');
};

subtest 'run once' => sub {
	my @done = ('1 acquire_once L run=r ttl=2 => 2 ok 1', '2 write L run=r token=1 times=1 => 3 ok -');
	my $again = '5 acquire_once L run=r ttl=1 => 6 ok 2';
	my $forget = '3.5 forget L run=r => 4 ok t';
	breaks('once', 'the work is committed twice', '2 write L run=r token=1 times=2 => 3 ok -');
	breaks('once', 'a complete run is granted', @done, $again);
	breaks('once', 'done with no commit', $done[0], '5 acquire_once L run=r ttl=1 => 6 ok done');
	breaks('once', 'done though forgotten', @done, $forget, '5 acquire_once L run=r ttl=1 => 6 ok done');
	breaks(3, 'done with no quorum', @done, '4 no-quorum - => 7 ok -', '5 acquire_once L run=r ttl=1 => 6 ok done');
	legal('a forgotten run is done again', @done, $forget, $again, '6 write L run=r token=2 times=2 => 6.5 ok -');
	legal('another run', @done, '5 acquire_once L run=s ttl=1 => 6 ok 2');
	legal('done after a commit of unknown outcome', '2 write L run=r token=1 times=1 => 3 unknown lost',
		'5 acquire_once L run=r ttl=1 => 6 ok done');
};

subtest 'finish and fail' => sub {
	my $grant = '1 acquire_once L run=r ttl=9 => 2 ok 1';
	my $complete = '2 complete L run=r token=1 => 3';
	my $finish = '5 finish L run=r token=1 => 6';
	my $write = '3 write L run=r token=1 times=1 => 4';
	breaks('attempts', 'true after a rollback', $grant, "$complete ok t", "$finish ok t");
	breaks('attempts', 'false with no complete', $grant, "$finish no -");
	breaks('attempts', 'false after a commit', $grant, "$complete ok t", "$write ok -", "$finish no -");
	breaks('once', 'a finished run is granted', $grant, "$finish ok t", '12 acquire_once L run=r ttl=1 => 13 ok 2');
	breaks(3, 'true with no quorum', $grant, '4 no-quorum - => 7 ok -', "$finish ok t");
	breaks(5, 'LF001 for a live grant', $grant, "$finish no LF001");
	legal('false after a rollback', $grant, "$complete ok t", "$finish no -");
	legal('done after finish', $grant, "$finish ok t", '7 acquire_once L run=r ttl=1 => 8 ok done');
	for my $answer ('ok t', 'no -')
	{
		legal("$answer after an unknown complete", $grant, "$complete unknown LF003", "$finish $answer");
		legal("$answer after an unknown commit", $grant, "$complete ok t", "$write unknown lost", "$finish $answer");
	}

	my @failed = ($grant, '5 fail L token=1 delay=3 => 6 ok t');
	breaks('delay', 'a grant during the delay', @failed, '7 acquire L ttl=1 => 7.5 ok 2');
	breaks('refusals', 'a refusal after it', @failed, '9.5 acquire L ttl=1 => 10 no -');
	legal('a refusal during it', @failed, '8.5 acquire L ttl=1 => 10 no -');
};

subtest 'the attempts view' => sub {
	my $audit = '20 audit - whole_above=0 => 21 ok -';
	my @granted = ('1 acquire_once L run=r ttl=9 request=h => 2 ok 1', $audit);
	my $row = '20 row L view=attempts token=1 run=r holder=h';
	my $record = '20 row L view=runs token=1 run=r holder=h => 21 ok -';
	my ($running, $completed, $released) = map { "$row => 21 ok $_" } qw(running completed failed);
	my ($expired, $failed) = ("$row detail=expired => 21 ok lost", "$row detail=why => 21 ok failed");
	my $fail = '7 fail L token=1 detail=why => 8';
	my $finish = '5 finish L run=r token=1 => 6';

	breaks('attempts', 'none', @granted);
	breaks('attempts', 'two', @granted, $expired, $expired);
	breaks('attempts', 'another holder', @granted, $expired =~ s/holder=h/holder=g/r);
	breaks('attempts', 'another run', @granted, $expired =~ s/run=r/run=s/r);
	breaks('attempts', 'running after its lease', @granted, $running);
	breaks('attempts', 'lost during its lease', $granted[0] =~ s/ttl=9/ttl=99/r, $audit, $expired);
	breaks('attempts', 'failed with no release', @granted, $released);
	breaks('attempts', "after fail: $_", @granted, "$fail ok t", $_) for $released, $expired, $running;
	legal('running during its lease', $granted[0] =~ s/ttl=9/ttl=99/r, $audit, $running);
	legal('failed, with its detail', @granted, "$fail ok t", $failed);
	legal("after an unknown fail: $_", @granted, "$fail unknown lost", $_) for $failed, $expired;

	legal("none, for $_", @granted, "3 fault - name=$_ => 4 ok -") for qw(fill-disk upgrade);
	legal('none, for a restored snapshot', @granted, '0.5 lost - => 3 ok -');
	legal('none, for trimming', $granted[0], $audit =~ s/above=0/above=1/r);
	breaks('attempts', 'none, after the upgrade', @granted, '0.1 fault - name=upgrade => 0.5 ok -');
	breaks('attempts', 'none, before the disk was full', @granted, "$fail ok t", '9 fault - name=fill-disk => 10 ok -');

	my $enqueue = '1 enqueue L run=r ttl=9 request=h => 2';
	my $withdraw = '3 withdraw L request=h => 4 ok';
	breaks('attempts', 'one for a withdrawn grant', "$enqueue ok waiting", "$withdraw withdrawn", $audit, $expired);
	breaks('attempts', 'none for a grant that withdraw reported', "$enqueue unknown lost", "$withdraw 1", $audit);
	legal('one for a grant whose reply was lost', "$enqueue unknown lost", $audit, $expired);
	legal('none for it', "$enqueue unknown lost", $audit);

	my @finished = (@granted, "$finish ok t", '7 release L token=1 => 8 ok t');
	breaks('attempts', 'a failover loses what finish recorded', @finished, '9 restart - => 10 ok clocks-agree', $released);
	breaks('attempts', 'completed with no record', @granted, "$finish unknown LF003", $completed);
	breaks('attempts', 'a record whose attempt was lost', @granted, "$finish unknown LF003", $expired, $record);
	breaks('attempts', "a record with another's name", @finished, $completed, $record =~ s/holder=h/holder=g/r);
	breaks('attempts', 'an unknown finish records after a rollback', @granted,
		'2 complete L run=r token=1 => 3 ok t', "$finish unknown LF003", $completed, $record);
	breaks('attempts', 'forget changes an attempt that has ended', @finished, '9 forget L run=r => 10 ok t', $released);
	legal('completed', @finished, $completed, $record);
	legal('completed and forgotten', @finished, '9 forget L run=r => 10 ok t', $completed);
	legal('an unknown finish took effect', @granted, "$finish unknown LF003", $completed, $record);
	legal('or did not', @granted, "$finish unknown LF003", $expired);
};

subtest 'the history view' => sub {
	my @ends = ($GRANT, '2 release L token=1 => 3 ok t', '3 acquire L ttl=9 => 4 ok 2', '4 force_release L token=2 => 5 ok t');
	my $view = '6 history L => 7 ok';
	breaks('history', 'a wrong reason', @ends, "$view 1:released,2:expired");
	breaks('history', 'a missing row', @ends, "$view 1:released");
	breaks('history', 'a row twice', @ends, "$view 2:forced,2:forced");
	breaks('history', 'a live grant', $GRANT, "$view 1:expired");
	legal('all of it', @ends, "$view 1:released,2:forced");
	legal('a row that a full disk has cost', @ends, '4.2 fault - name=fill-disk => 4.8 ok -', "$view 1:released");
	breaks('history', 'a row missing for another fault', @ends, '4.2 fault - name=cancel => 4.8 ok -', "$view 1:released");
	legal('the oldest row is gone', @ends, "$view 2:forced");
};

subtest "a policy's delay" => sub {
	my $grant = '1 acquire L ttl=2 delay=5 => 2 ok 1';
	my $next = '6 acquire L ttl=1 delay=5 => 7';
	breaks('delay', 'a grant after a lease ran out', $grant, "$next ok 2");
	breaks('delay', 'a grant after force_release', $grant, '2.5 force_release L token=1 => 2.6 ok t', "$next ok 2");
	breaks('refusals', 'a delay after a release', $grant, '2.5 release L token=1 => 2.6 ok t', "$next no -");
	legal('a refusal during it', $grant, "$next no -");
};

subtest 'enqueue is judged as an acquire' => sub {
	my $granted = '1 enqueue L ttl=10 request=r => 2 ok 1';
	my $waiting = '3 enqueue L ttl=10 request=w => 4 ok waiting';
	breaks(1, 'a grant beside a blocking one', $GRANT, '5 enqueue L ttl=1 => 6 ok 2');
	breaks(1, 'a lock of its set is granted again', '1 enqueue L,M ttl=10 => 2 ok 1', '5 acquire M ttl=1 => 6 ok 2');
	breaks(2, 'two requests of a call share a token', $granted, '1 enqueue M ttl=10 => 2 ok 1');
	breaks(3, 'a grant with no quorum', '0.5 no-quorum - => 3 ok -', $granted);
	breaks(5, 'a repeat is refused', $granted, '3 enqueue L ttl=10 request=r last_try=1 => 4 no -');
	breaks(5, 'a claim starts no full lease', $GRANT, $waiting, '12 enqueue L ttl=10 request=w => 13 ok 2',
		'15 is_held L token=2 => 16 no -');
	breaks('sets', 'a choice takes too many', '1 enqueue L,M count=1 ttl=1 => 2 ok L:1,M:1');
	breaks('once', 'done with no commit', '1 enqueue L run=r ttl=1 => 2 ok done');
	breaks('refusals', 'a free lock is said to be held', '1 enqueue L ttl=1 last_try=1 => 1.1 no -');
	legal('that was after a wait for a commit', '1 enqueue L ttl=1 last_try=1 => 1.3 no -');
	legal("a set's other lock is held", $GRANT, '3 enqueue L,M ttl=1 last_try=1 => 3.1 no -');
	legal('a repeat is not decided yet', $granted, '3 enqueue L ttl=10 request=r => 4 ok waiting');

	my @long_wait = ($waiting, '8 enqueue L ttl=10 request=w => 9 ok waiting', @BUSY);
	breaks(6, 'a long wait for a free lock', @long_wait);
	legal('a long wait for a held lock', $GRANT, @long_wait);
	legal('a long wait behind a dead waiter', '1 enqueue L ttl=1 => 2 ok waiting', @long_wait);
	legal('a short wait for a free lock', $waiting, @BUSY);
	legal('a token from between the calls', $GRANT, $waiting, '12 acquire M ttl=1 => 12.5 ok 3',
		'13 enqueue L ttl=10 request=w => 14 ok 2');
};

subtest 'queued waiters are served in order' => sub {
	my $call = 'enqueue L ttl=1 request=w';
	my @seen = ('0.1 acquire L ttl=3 => 0.2 ok 1', "1 $call => 1.5 ok waiting", '2 queue L => 2.5 ok w');
	my $newcomer = '4.5 acquire L ttl=1 => 5 ok 2';
	my $served = "7 $call => 7.5 ok 3";
	breaks(6, 'a newcomer went first', @seen, $newcomer, $served);
	breaks(6, 'it was left waiting', @seen, $newcomer, "5.1 $call => 5.2 ok waiting");
	breaks(6, 'a failed call lost it the place', @seen, $newcomer, "6.8 $call => 6.9 unknown 57014", $served);
	breaks(6, 'it passed a blocking waiter', @seen[ 0, 1 ], '0.5 acquire L ttl=1 wait=20 request=b => 9 ok 4',
		'2 queue L => 2.5 ok b,w', $served);
	legal('its grant may have been lost and run out', @seen, "3 $call => 3.1 unknown lost", $newcomer, $served);
	legal('a last try may have ended its wait', @seen, "6.8 $call last_try=1 => 6.9 unknown lost",
		'6.95 acquire L ttl=0.01 => 7 ok 2', $served);
	legal('it queued anew after a restart', @seen, $RESTART, $newcomer, $served);
	legal('its place may have lapsed', @seen, '11.2 acquire L ttl=0.1 => 11.3 ok 2', "12 $call => 13 ok 3");
	legal('a reader may have had a grant beside the newcomer', $seen[0], "1 $call shared=1 => 1.5 ok waiting", $seen[2],
		'4.5 acquire_shared L ttl=1 => 5 ok 3', "5.1 $call shared=1 => 5.2 ok waiting");
	legal('it may have been withdrawn', @seen, '3 withdraw L request=w => 4 unknown lost', $newcomer);
};

subtest 'withdraw' => sub {
	my $call = 'enqueue L ttl=60 request=r';
	my $granted = "1 $call => 2 ok 1";
	my $withdrawn = '5 withdraw L request=r => 6 ok withdrawn';
	my $kept = '5 withdraw L request=r => 6 ok 1';
	my $unknown = '5 withdraw L request=r => 6 unknown LF003';
	my $gone = '7 is_held L token=1 => 8 no -';
	breaks('withdraw', 'true for a reported grant', $granted, $withdrawn);
	breaks('withdraw', 'true for one from before a failover', $granted, $RESTART, $withdrawn);
	breaks('withdraw', 'both win a race', "4 $call => 7 ok 1", $withdrawn);
	breaks(5, 'false, and the grant is gone', $granted, $kept, $gone);
	breaks(5, 'an unknown one ends the grant', $granted, $unknown, $gone);
	breaks(5, 'false for an ended grant', $granted, '3 release L token=1 => 4 ok t', $kept);
	breaks(3, 'an answer with no quorum', '4 no-quorum - => 7 ok -', $withdrawn);
	legal('true for a grant that may have been released', $granted, '3 release L token=1 => 4 unknown lost', $withdrawn);
	legal('false for a grant whose reply was lost', "1 $call => 2 unknown lost", $kept);

	my @waiting = ('0.1 acquire L ttl=3 => 0.2 ok 1', "1 $call => 2 ok waiting");
	my $refusal = '9 acquire L ttl=1 => 10 no -';
	breaks('withdraw', 'an orphan', @waiting, $withdrawn, $refusal);
	breaks('withdraw', 'an orphan that a call claims after a restart', @waiting, $withdrawn, $refusal,
		'11 restart - => 12 ok clocks-agree', "13 $call => 14 ok 2");
	breaks('withdraw', 'an orphan after a failover', @waiting, $withdrawn, '7 restart - => 8 ok clocks-agree', $refusal);
	breaks('withdraw', 'an orphan of a late call', "1 $call => 2 unknown timeout", $withdrawn, $refusal);
	breaks('withdraw', 'an orphan of a race', '0.1 acquire L ttl=7 => 0.2 ok 1', $withdrawn, "5.5 $call => 7 ok waiting", $refusal);
	breaks('withdraw', 'false for an unclaimed grant', @waiting, $kept =~ s/ok 1/ok 2/r);
	legal('the withdrawal may have failed', @waiting, $unknown, $refusal);
	legal('a lagging standby missed it', @waiting, $withdrawn, '4 lost - => 7 ok -', $refusal);

	breaks('withdraw', 'a late call is granted', $withdrawn, "33 $call => 34 ok 1");
	breaks('withdraw', 'a repeat after false is answered', $granted, $kept, "7 $call => 8 ok 1");
	breaks('withdraw', 'a refusal with no withdrawal', "7 $call => 8 ok refused");
	legal('a late call is refused', $granted, $kept, "7 $call => 8 ok refused");
	legal('one after 30 s is granted', $withdrawn, "33 $call => 36 ok 1");
	legal('so is one after a restart', $withdrawn, '7 restart - => 8 ok clocks-agree', "9 $call => 10 ok 1");
	legal("either answer after an unknown one: $_", $unknown, "7 $call => 8 ok $_") for 1, 'refused';
	legal('a blocking call is cut short', '4 acquire L ttl=1 request=r => 7 no -', $withdrawn);
	legal('so is a retry of a reported grant', $granted, '4 acquire L ttl=60 request=r => 7 no -', $kept);
	breaks(5, 'but not one that comes later', $granted, $kept, '7 acquire L ttl=60 request=r => 8 no -');
};

subtest 'dead waiters' => sub {
	my $call = 'enqueue L ttl=3600 request=w';
	my @dead = ('0.1 acquire L ttl=3 => 0.2 ok 1', "1 $call => 2 ok waiting");
	my $refusal = '12.5 acquire L ttl=1 => 13 no -';
	breaks('places', 'a grant outlasts the place', @dead, $refusal);
	breaks('places', 'a failover makes it stand', @dead, $RESTART, $refusal);
	breaks('refusals', 'a last try leaves the place', @dead, "2.5 $call last_try=1 => 2.6 no -", '5 acquire L ttl=1 => 6 no -');
	legal('the place may still be there', @dead, '11.9 acquire L ttl=1 => 13 no -');
	legal('a later call kept it', @dead, "2.9 $call => 3 ok waiting", $refusal);
	legal('its last call may have got the lock', @dead, "4 $call => 5 unknown lost", '99 acquire L ttl=1 => 100 no -');
	legal('a restart between clocks that differ', @dead, $SKEWED_RESTART, $refusal);
};

subtest 'jobs' => sub {
	my $finish = '1 finish L run=7 token=1 => 2';
	my $job = '3 job L run=7 => 4';
	breaks('jobs', 'a completed run is not shown', "$finish ok t", "$job ok none");
	breaks('jobs', 'a run is shown that nobody completed', "$job ok 7");
	breaks('jobs', 'an expected job is missing', "$job no -");
	legal('the completed run', "$finish ok t", "$job ok 7");
	legal("$_ after an unknown finish", "$finish unknown lost", "$job ok $_") for 7, 'none';
};

subtest 'the libraries' => sub {
	my $library = 'library=threads ttl=1';
	my $first = "1 lead L $library checked=6 => 2 ok 1";
	my $second = "1 hold L,M $library checked=7 => 5.5 ok 2";
	breaks(1, 'check passes in a block that has a successor', $first, $second);
	breaks(1, 'the same across a sound failover', $first, $second, '5 restart - => 5.2 ok clocks-agree');
	breaks(1, 'the same a whole lease after an unsound one', $first, $second =~ s/\A1/5/r, '3 lost - => 4 ok -');
	legal('a block that was paused, and passed no check afterwards', $first =~ s/=6/=5/r, $second);
	legal('a block that never passed a check', $first =~ s/ checked=6//r, $second);
	legal('a lagging standby has missed a renewal', $first, $second =~ s/\A1/5.4/r, '5 lost - node=b => 5.2 ok -');
	legal('a failover between clocks that differ', $first, $second, '5 restart - => 5.2 ok clocks-differ');

	my @readers = map { "1 hold L $library shared=1 max_holders=2 checked=6 => 2 ok $_" } 1 .. 3;
	legal('shared blocks', @readers[ 0, 1 ]);
	breaks('shared', 'too many of them', @readers);
	breaks(1, 'an exclusive block beside one', $readers[0], $second);
	breaks(2, 'a lower token', $second, "8 share_out N $library => 9 ok 1");

	my $commit = "transaction L $library guarded=1";
	my @counts = ("1 $commit token=1 count=1 version=1 => 2 ok -", "3 $commit token=2 count=1 version=2 => 4 ok -");
	breaks(8, 'a lost update', @counts);
	legal('one that a lagging standby missed, on any node', @counts, '1.5 lost - node=b => 2.5 ok -');

	my $work = "1 $commit run=7 token=1 times=1 => 2 ok -";
	breaks('once', 'work commits twice', $work, "3 $commit run=7 token=2 times=2 => 4 ok -");
	breaks('once', 'work begins again', $work, "3 once L $library run=7 => 4 ok 2");
	breaks('once', 'work is skipped', "3 once L $library run=7 => 4 ok done");
	legal('work that is done is skipped', $work, "3 once L $library run=7 => 4 ok done");

	my $uncommitted = "0.5 uncommitted L $library run=7 token=1 => 4 no -";
	breaks('once', 'confirmed work is said not to have committed', $work, $uncommitted);
	legal('work that no standby had', $work =~ s/ok -/unknown unconfirmed/r, $uncommitted);
	legal('work that a lagging standby missed', $work, $uncommitted, '1.5 lost - node=b => 2.5 ok -');
};

subtest 'the report' => sub {
	my $report = verdict_on($GRANT, '5 acquire L ttl=10 => 6 ok 2', @BUSY)->report;
	is(scalar(() = $report =~ /^  \d.* => /mg), 2, 'the counterexample is just the two grants');

	my @shortfalls =
	  verdict_on($GRANT, map { "$_ acquire L ttl=1 => $_ unknown LF003" } 3 .. 9)->shortfalls;
	ok((grep { $_ eq 'only 1 of 8 acquire calls succeeded' } @shortfalls),
		'little success fails a run');
	ok((grep { /guarantee 9/ } @shortfalls), 'so does a guarantee that was never tested');

	my @blocks = map { "1 hold $_ ttl=1 => 2 ok 1" } 'L library=threads checked=2', 'M library=node';
	is_deeply([ grep { /worked in hold/ } verdict_on(@blocks)->shortfalls ],
		[ map { "nothing worked in hold with $_" } qw(asyncio node) ],
		'so does a library that is absent or passes no check, though another works');
	ok(!eval { verdict_on('1 acquire L => 2 perhaps 1'); 1 }, 'a malformed line is refused');
};

subtest 'the history of a killed client' => sub {
	my $directory = tempdir(CLEANUP => 1);
	write_file("$directory/1", '>', "$GRANT\n3 release L token=1 => 4.1 o");
	write_file("$directory/2", '>', '5 acquire L tt');
	my @lines;
	read_lines($directory, sub { push @lines, @_ });
	is_deeply(\@lines, [ $GRANT, '3 release L token=1 => Inf unknown killed' ],
		'a call that was sent is unknown, and one that was not is dropped');
};

done_testing();
