# The Prisma worker in docs/drivers.md works, and its raw queries need the forms that the page gives.
use strict;
use warnings;

use File::Temp;
use Lockfence::Test qw(doc_block doc_blocks);
use Test::More;

use lib 'test/drivers';
use Drivers qw(:all);

my $PAGE    = 'docs/drivers.md';
my $UNKNOWN = qr/^failed.*Failed to deserialize column of type/s;
my $root    = File::Temp->newdir;
my $server  = start_server();
my ($worker, $view_query) = doc_blocks($PAGE, 'js', 'Prisma');

sub program {
	my ($source) = @_;

	write_file("$root/program.mjs", $source);
	return ($root, qw(node program.mjs));
}

# Runs the code with the worker's imports and its client, "db".
sub with_client {
	my ($code) = @_;
	my @setup = grep { /^(?:import|const db) / } split /^/, $worker;
	return outcome(program(join q{}, @setup, $code, "\nawait db.\$disconnect();\n"));
}

$server->node->safe_psql('postgres', doc_block($PAGE, 'sql'));
npm_install($root, map { "$_\@7.10.1" } qw(prisma @prisma/client @prisma/adapter-pg));
write_file("$root/schema.prisma", <<~'PRISMA' . doc_block($PAGE, 'prisma'));
	generator client {
	  provider = "prisma-client-js"
	}
	datasource db {
	  provider = "postgresql"
	}
	PRISMA

# Prisma would otherwise report this run to its makers, and fetch an engine that only migrations use.
must_run($root,
	qw(CHECKPOINT_DISABLE=1 PRISMA_SCHEMA_ENGINE_BINARY=/bin/false node_modules/.bin/prisma generate));

check_worker($server, qr/stale fencing token/, program($worker));
like(outcome(program(replaced($worker, 'tx.$executeRaw', 'tx.$queryRaw'))),
	$UNKNOWN, '$queryRaw cannot read the void of guard');

my $token = $server->hold('report', 'a holder');
is( with_client($view_query . <<~'JS'), "okreport,a holder,$token,$ENV{PGUSER},true,1\n",
		const [l] = locks;
		console.log([l.name, l.holder, l.token, l.owner, l.expires_at > new Date(), Math.round(l.seconds_left / 3600)].join());
		JS
	"the page's query reads the view");
for my $query ('expires_in FROM lockfence.locks', 'table_name FROM lockfence.fences') {
	my $cast = $query =~ s/ /::text /r;

	like(with_client("await db.\$queryRaw`SELECT $query`;"), $UNKNOWN, "it cannot read $query");
	is(with_client("await db.\$queryRaw`SELECT $cast`;"), 'ok', "it reads $cast");
}

done_testing();
