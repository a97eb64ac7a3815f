# A later library needs a restart only if it has another layout number.
use strict;
use warnings;

use Lockfence::Calls   qw(acquire terminate_keeper);
use Lockfence::Release qw(install_release output_of);
use Lockfence::Test    qw(attempt new_node session);
use Test::More;

my $next = "$ENV{TMPDIR}/next-layout";
mkdir $next or die "mkdir $next: $!\n";
output_of('cp', '-a', (map { "$ENV{TESTDIR}/$_" } qw(Makefile lockfence.control .library-flags sql src test)), $next);
output_of('sed', '-i', 's/^#define LAYOUT /&1000 + /', "$next/src/common/shared.c");
output_of('make', '-j2', '-C', $next, 'with_asserts=yes', 'lockfence.so');

install_release('current');
my $node  = new_node('main');
my $old   = session($node);
my $token = acquire($old, 'held');
my $renew = "SELECT lockfence.renew('held', $token)";

install_release('current', parts => ['library']);
terminate_keeper($old);
is($_->outcome($renew), 't', 'a library with the same layout works beside the old one') for $old, session($node);

install_release('current', parts => ['library'], source => $next);
my $result = attempt($node, $renew);
like("$result->{state} $result->{hint}", qr/^LF004 .*restart/i, 'one with another is told to restart');
is($old->outcome($renew), 't', 'while the old session goes on');

$node->restart;
is(session($node)->outcome($renew), 't', 'after the restart it works, and the grant has lasted');
install_release('current');

done_testing();
