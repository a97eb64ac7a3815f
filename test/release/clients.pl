# `make clients` builds the libraries from a clone of the last commit.  Installed outside it, each
# runs its README's example.  Run by `make test-package`.
use strict;
use warnings;

use Cwd                qw(getcwd);
use Lockfence::Release qw(output_of);
use Lockfence::Test    qw(new_node sql doc_block);
use Lockfence::Wait    qw($PATIENCE);
use PostgreSQL::Test::Utils;
use Test::More;

my $scratch   = PostgreSQL::Test::Utils::tempdir_short();
my $clone     = "$scratch/clone";
my $node      = new_node('clients');
my $version   = sql($node, q{SELECT extversion FROM pg_extension WHERE extname = 'lockfence'});
my $wheel     = "lockfence-$version-py3-none-any.whl";
my $tarball   = "lockfence-$version.tgz";
my @make      = (qw(make -s -C), $clone);
my @untracked = (qw(git -C), $clone, qw(status --porcelain));

sub output_in {
	my ($directory, @command) = @_;
	return output_of('env', '-C', $directory, @command);
}

# The README's first SQL block sets up a new database, and its first program runs on that.
sub check_example {
	my ($project, $readme, $language, $interpreter, $file) = @_;

	sql($node, "CREATE DATABASE $language");
	sql($node, doc_block($readme, 'sql'), db => $language);
	append_to_file("$project/$file", doc_block($readme, $language));

	local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER)} = ($node->host, $node->port, $language, scalar getpwuid $<);
	command_ok([ 'env', '-C', $project, 'timeout', $PATIENCE, $interpreter, $file ],
		"$language: the README's example runs, and ends by itself");
	is(sql($node, 'SELECT count(*) FROM charges',         db => $language), 1, "$language: its write commits");
	is(sql($node, 'SELECT count(*) FROM lockfence.locks', db => $language), 0, "$language: it leaves no lock");
	return;
}

# Debian's psycopg must satisfy the wheel, since pip may fetch nothing.
sub check_python {
	my ($project) = @_;
	my $python = "$project/bin/python";

	output_of(qw(/usr/bin/python3 -m venv --system-site-packages), $project);
	output_of($python, qw(-m pip install --no-index), "$clone/$wheel");
	like(output_of($python, qw(-m pip show lockfence)), qr/^Requires: psycopg$/m, 'the wheel has one dependency');

	my $files = output_of($python, qw(-m pip show --files lockfence));
	like($files, qr{/\Q$_\E$}m, "and its $_") for qw(py.typed LICENSE);
	check_example($project, "$clone/clients/python/README.md", 'python', $python, 'example.py');
	return;
}

sub check_node {
	my ($project) = @_;
	my $installed = "$project/node_modules/lockfence";

	mkdir $project or BAIL_OUT("mkdir $project: $!");
	append_to_file("$project/package.json", '{"private": true}');
	output_in($project, qw(npm install --prefer-offline --ignore-scripts --no-audit --no-fund), "$clone/$tarball");
	is(output_in($project, qw(node -p), 'Object.keys(require("lockfence/package.json").dependencies).join()'),
		'pg', 'the tarball has one dependency');
	is_deeply([ sort map { s{.*/}{}r } glob "$installed/*" ], [qw(LICENSE README.md dist package.json)],
		'and no file but those that a user needs');
	is(output_in($project, qw(node -p), 'typeof require("lockfence").Client'), 'function', 'require finds it');
	check_example($project, "$installed/README.md", 'js', 'node', 'example.mjs');
	return;
}

# The compiler is the clone's, but it sees only the project's packages.  It checks their declarations too.
sub check_types {
	my ($project) = @_;
	my @files = qw(imported.mts required.cts);

	append_to_file("$project/$_", <<~'TS') for @files;
		import { Busy, Client } from "lockfence";
		import { Pool } from "pg";

		export async function charge(locks: Client, pool: Pool): Promise<number | undefined> {
		    // @ts-expect-error: A duration needs its unit.
		    await locks.hold("customer/7", { ttl: 10 }, async () => {});
		    try {
		        return await locks.hold("customer/7", { ttl: "10s" }, async (lock) => {
		            await lock.transaction(pool, async (db) => {
		                // @ts-expect-error: The connection has pg's type.
		                db.noSuchMethod();
		                await db.query("SELECT 1");
		            });
		            return lock.token;
		        });
		    } catch (error) {
		        if (!(error instanceof Busy)) throw error;
		    }
		}
		TS
	command_ok(
		[
			'env', '-C', $project, "$clone/clients/node/node_modules/.bin/tsc",
			qw(--strict --noEmit --module node16 --target es2022 --lib es2022), @files
		],
		'its types serve a strict TypeScript project');
	return;
}

sub check_other_version_is_refused {
	my ($file) = @_;
	my $text = slurp_file("$clone/$file");

	unlink "$clone/$file";
	append_to_file("$clone/$file", $text =~ s/"\Q$version\E"/"0.0.1"/r);
	command_fails_like([ @make, 'clients' ], qr/\Q$file\E has another/, "another version in $file is refused");
	is_deeply([ glob "$clone/*.{whl,tgz}" ], [], 'and no package is made');
	output_of(qw(git -C), $clone, 'checkout', $file);
	return;
}

output_of(qw(git clone -q), 'file://' . getcwd(), $clone);
output_of(@make, 'clients');
is_deeply([ glob "$clone/*.{whl,tgz}" ], [ "$clone/$wheel", "$clone/$tarball" ], "both have the extension's version");
is(output_of(@untracked), q{}, 'git ignores all that was built');
unlike(slurp_file("$clone/clients/node/package-lock.json"), qr/"resolved"/, 'the lock file names no registry');

check_python("$scratch/python");
check_node("$scratch/node");
check_types("$scratch/node");

output_of(@make, 'clean');
is(output_of(@untracked, '--ignored'), q{}, 'make clean removes it all');

check_other_version_is_refused($_) for qw(clients/python/lockfence/__init__.py clients/node/package.json);

done_testing();
