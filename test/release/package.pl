# The last commit, as a PGXN zip and as a clone, builds, installs, runs the README's example and
# uninstalls.  Run by `make test-package`.
use strict;
use warnings;

use Cwd                qw(getcwd);
use JSON::PP           qw(decode_json);
use Lockfence::Readme  qw(check_first_example);
use Lockfence::Release qw(output_of complete_installation);
use Lockfence::Test    qw(new_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $scratch = PostgreSQL::Test::Utils::tempdir_short();

# The fields that version 1.0.0 of PGXN's specification requires.
sub check_metadata {
	my ($source, $version) = @_;
	my $meta = decode_json(slurp_file("$source/META.json"));

	ok(length $meta->{$_}, "META.json has $_") for qw(name abstract maintainer license);
	is($meta->{'meta-spec'}{version}, '1.0.0', 'it names its specification');
	like($meta->{version}, qr/^\d+[.]\d+[.]\d+$/, 'its version is semantic');
	is($_->{version}, $version, 'and is that of the zip') for $meta, $meta->{provides}{lockfence};
	ok(-f "$source/$meta->{provides}{lockfence}{$_}", "its $_ exists") for qw(file docfile);
	return;
}

# Returns a running server that has the installation.
sub check_installation {
	my ($name, $source, $version, @flags) = @_;
	my @make = ('make', '-j2', '-C', $source, @flags);

	unlike(output_of(@make), qr/warning/i, "$name: builds without a warning");
	unlike(output_of('nm', '-D', "$source/lockfence.so"), qr/ExceptionalCondition/, "$name: and without Asserts");

	output_of(@make, $_, "DESTDIR=$scratch/$name-removed") for qw(install uninstall);
	is(output_of('find', "$scratch/$name-removed", qw(! -type d)), q{}, "$name: uninstall leaves no file");

	output_of(@make, 'install', "DESTDIR=$scratch/$name-root");
	my $prefix = complete_installation("$scratch/$name-root");
	like(output_of("$prefix/bin/lockfence", '--version'), qr/\Q$version\E/, "$name: the client runs");

	my $node = new_node($name, install_path => $prefix, extension => 0);
	check_first_example($node, "$source/README.md");
	return $node;
}

# With a pg_config that knows libpq's own files and no others, as on a machine that has no server.
sub check_client_alone {
	my ($source, $node) = @_;
	my ($includedir, $libdir) = split /\n/, output_of($ENV{PG_CONFIG}, qw(--includedir --libdir));
	my $libpq = PostgreSQL::Test::Utils::tempdir();
	my @make  = ('make', '-j2', '-C', $source, "PG_CONFIG=$libpq/pg_config", "PREFIX=$scratch/client");

	output_of('cp', glob("$includedir/{libpq-fe,postgres_ext,pg_config_ext*}.h"), $libpq);
	append_to_file("$libpq/pg_config", <<~"SH");
		#!/bin/sh
		case \$1 in --includedir) echo '$libpq' ;; --libdir) echo '$libdir' ;; *) exit 1 ;; esac
		SH
	chmod 0755, "$libpq/pg_config";

	command_fails_like(\@make, qr/development files were not found/, 'libpq alone builds no extension');
	unlike(output_of(@make, 'client'), qr/warning/i, 'but it builds the program');
	output_of(@make, 'install-client');
	is(output_of("$scratch/client/bin/lockfence", qw(run -d), $node->connstr('postgres'), qw(alone -- printenv LOCKFENCE_NAME)),
		'alone', 'which runs a job');
	output_of(@make, 'uninstall-client');
	is(output_of('find', "$scratch/client", qw(! -type d)), q{}, 'uninstall-client leaves no file');
	return;
}

my ($version) = output_of(qw(make -s dist)) =~ /^lockfence-(.*)[.]zip$/m;
my $unpacked = "$scratch/lockfence-$version";
output_of('unzip', '-q', "lockfence-$version.zip", '-d', $scratch);
check_metadata($unpacked, $version);
check_installation('zip', $unpacked, $version, 'with_http=no', 'CLANG=false')->stop;
unlike(output_of('ldd', "$unpacked/lockfence"), qr/microhttpd|jansson/, 'with_http=no needs neither');

my $clone = "$scratch/clone";
output_of(qw(git clone -q), 'file://' . getcwd(), $clone);
my $node = check_installation('clone', $clone, $version);
{
	local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);
	command_ok([ qw(make installcheck -C), $clone ], 'make installcheck passes');
}
check_client_alone($clone, $node);
is(output_of(qw(git -C), $clone, qw(status --porcelain)), q{}, 'git ignores all that was built');
output_of(qw(make clean -C), $clone);
is(output_of(qw(git -C), $clone, qw(status --porcelain --ignored)), q{}, 'make clean removes it');

done_testing();
