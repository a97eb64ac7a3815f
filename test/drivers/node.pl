# The Node.js workers in docs/drivers.md work, and Prisma's raw queries need the forms that the page gives.
use strict;
use warnings;

use Cwd qw(getcwd);
use File::Temp;
use Lockfence::Test qw(doc_block);
use Test::More;

use lib 'test/drivers';
use Drivers       qw(:all);
use LibraryWorker qw(check_library_worker);

my $PAGE   = 'docs/drivers.md';
my $root   = File::Temp->newdir;
my $server = start_server();
my $pg     = doc_block($PAGE, 'js', qr/pg[.]Pool/);
my $prisma = doc_block($PAGE, 'js', qr/PrismaClient/);
my @once   = ('hold("billing"' => 'once("billing", "monday"');

sub program {
	my ($source) = @_;
	return [ $root, qw(node --input-type=module --eval), $source ];
}

# Runs the code with the worker's imports and its client, "prisma".
sub with_prisma {
	my ($code) = @_;
	my @setup = grep { /^(?:import|const prisma) / } split /^/, $prisma;
	return outcome(@{ program(join q{}, @setup, $code, "\nawait prisma.\$disconnect();\n") });
}

$server->node->safe_psql('postgres', doc_block($PAGE, 'sql'));
npm_install($root, $PG_PACKAGE, map { "$_\@7.10.1" } qw(prisma @prisma/client @prisma/adapter-pg));
must_run($root, qw(ln -s), getcwd() . '/clients/node', 'node_modules/lockfence');
write_file("$root/schema.prisma", <<~'PRISMA');
	model Invoice {
	  id       Int     @id
	  billedBy String? @map("billed_by")

	  @@map("invoices")
	}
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

check_library_worker($server, 'node-postgres', pooler => 1,
	hold => program($pg),
	once => program(replaced($pg, @once, '(pool, ' => '(pool, { complete: true }, ')));

# Prisma's own limit of 5 s on a transaction is too short for a busy machine.
my $patient = replaced($prisma, '  }));' => '  }, { timeout: 300_000, maxWait: 300_000 }));');
check_library_worker($server, 'Prisma', pooler => 1,
	hold    => program($patient),
	once    => program(replaced($patient, @once, 'guard(tx)' => 'guard(tx, { complete: true })')),
	outside => program(replaced($patient, 'guard(tx)' => 'guard(prisma)')));

my $UNKNOWN = qr/^failed.*Failed to deserialize column of type/s;
my $token   = $server->hold('report');
like(with_prisma("await prisma.\$queryRaw`SELECT lockfence.use_token($token)`;"), $UNKNOWN, '$queryRaw cannot read void');
is(with_prisma("await prisma.\$executeRaw`SELECT lockfence.use_token($token)`;"), 'ok', '$executeRaw need not');
for my $query ('expires_in FROM lockfence.locks', 'table_name FROM lockfence.fences') {
	my $cast = $query =~ s/ /::text /r;

	like(with_prisma("await prisma.\$queryRaw`SELECT $query`;"), $UNKNOWN, "it cannot read $query");
	is(with_prisma("await prisma.\$queryRaw`SELECT $cast`;"), 'ok', "it reads $cast");
}

done_testing();
