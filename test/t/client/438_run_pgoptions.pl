# --pgoptions through PgBouncer fails as docs/run.md says, and the page's way round it works.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);
sql($node, q{CREATE TABLE report (body text, fence_token bigint); SELECT lockfence.protect('report')});
my @write = (qw(run --pgoptions nightly-report -- psql -Xc), q{INSERT INTO report VALUES ('done')});
is(lockfence(@write)->code, 0, 'without a pooler the token arrives');

local $ENV{PGHOST} = start_pooler($node, 'pool_mode = transaction');
like(lockfence(@write)->err, qr/unsupported startup parameter/, "PgBouncer refuses the command's login");
my $nested = lockfence(qw(run --pgoptions outer -- lockfence run inner -- true));
like($nested->code . $nested->err, qr/\A69.*unsupported startup parameter.*--pgoptions.*use_token/s, 'an inner run says what to do');

{
	local $ENV{PGHOST} = start_pooler($node, 'ignore_startup_parameters = options');
	like(lockfence(@write)->err, qr/ERROR: .*token/, 'one that ignores the option has the write refused');
	is(sql($node, 'SELECT count(*) FROM report'), 1, 'so nothing is written');
}

my $instead = Lockfence::Client::shell(doc_block('docs/run.md', 'console', qr/use_token/) =~ s/^\$ //r);
is($instead->code . $instead->err,            0, "the page's command connects");
is(sql($node, 'SELECT count(*) FROM report'), 0, 'and writes');

done_testing();
