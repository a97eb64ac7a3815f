# The Debian packages of the last commit pass lintian, and work when unpacked away from the source.
# Run by `make test-deb`.
use strict;
use warnings;

use Cwd                qw(getcwd);
use JSON::PP           qw(decode_json);
use Lockfence::Readme  qw(check_first_example);
use Lockfence::Release qw(output_of complete_installation);
use Lockfence::Serve qw(write_private);
use Lockfence::Test qw(doc_block new_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

my $scratch = PostgreSQL::Test::Utils::tempdir_short();
my ($major) = output_of(qw(pg_config --version)) =~ /(\d+)/;
my %name    = (extension => "postgresql-$major-lockfence", program => 'lockfence');
my %package;

sub files_of {
	my ($part) = @_;
	return [ sort grep { !m{^usr/share/doc/} } split /\n/, output_of('find', "$scratch/$part", qw(! -type d -printf %P\n)) ];
}

# The packages are built as the Dockerfile does it, from the repository alone.
my %stage = slurp_file('Dockerfile') =~ s/\\\n//gr =~ /^FROM \S+ AS (\w+)\n(.*?)(?=^FROM |\z)/msg;
{
	local $ENV{PG_MAJOR} = $major;
	my ($build) = $stage{packages} =~ /^COPY [.]git [.]git\nRUN (.*)/m or BAIL_OUT('the Dockerfile has no build');
	output_of(qw(git clone --quiet --no-checkout .), "$scratch/source");
	my $output = output_of(qw(env -C), "$scratch/source", qw(sh -c), $build);
	unlike($output, qr/^\S+[.][ch]:.*warning/m, 'they build without a warning');
	($package{$_}) = $output =~ /^(\Q$name{$_}\E_\S+[.]deb)$/m or BAIL_OUT("no $name{$_}") for keys %name;
	$_ = "$scratch/source/$_" for values %package;
}
output_of(qw(dpkg-deb --extract), $package{$_}, "$scratch/$_") for keys %name;

my ($complaints) = run_command([ qw(lintian --fail-on error), values %package ]);
is($?, 0, 'lintian finds no error') or diag $complaints;

my $library = "usr/lib/postgresql/$major/lib/lockfence.so";
is_deeply([ grep { !m{^usr/share/postgresql/$major/extension/lockfence} } @{ files_of('extension') } ],
	[$library], 'one has the extension alone');
like(output_of(qw(dpkg-deb --field), $package{extension}, 'Depends'), qr/\bpostgresql-$major\b/, 'and needs its server');
unlike(output_of(qw(nm -D), "$scratch/extension/$library"), qr/ExceptionalCondition/, 'its Asserts are off');

my ($unit) = grep { /[.]service$/ } @{ files_of('program') };
is_deeply(
	[ grep { $_ ne $unit } @{ files_of('program') } ],
	[qw(usr/bin/lockfence usr/share/bash-completion/completions/lockfence usr/share/man/man1/lockfence.1.gz)],
	'the other has the program, its completion and its man page'
);
unlike(output_of(qw(dpkg-deb --field), $package{program}, 'Depends'), qr/postgresql/, 'and needs no server');

my $node = new_node('packaged', install_path => complete_installation("$scratch/extension"), extension => 0);
my $source = getcwd();
chdir $scratch or BAIL_OUT("chdir: $!");
local $ENV{PATH} = "$scratch/program/usr/bin:$ENV{PATH}";
local @ENV{qw(PGHOST PGPORT PGDATABASE)} = ($node->host, $node->port, 'postgres');

check_first_example($node, "$scratch/extension/usr/share/doc/$name{extension}/README.md");
output_of(qw(lockfence run --pgoptions report -- psql -Xc), q{INSERT INTO report VALUES (2, 'by the program')});
is(sql($node, 'SELECT fence_token FROM report WHERE id = 2'), 3, 'a job writes to a protected table under its lock');
like(output_of(qw(man lockfence)), qr/^NAME\n +lockfence - /m, 'man finds the page');

# What can be checked with no container.  `make test-images` builds the images.
subtest 'the Dockerfile' => sub {
	my %image = (extension => $stage{postgres}, program => $stage{program});
	for my $part (sort keys %image) {
		my ($pattern) = $image{$part} =~ /^COPY --from=packages (\S+)/m;
		is_deeply([ glob "$scratch$pattern" ], [ $package{$part} ], "the $part has its package alone");
	}
	my @needs = map { /(\S+)/ } split /,/, output_of(qw(dpkg-deb --field), $package{extension}, 'Depends');
	is_deeply([ grep { !/^(?:libc6|postgresql-$major)$/ } @needs ], [], "dpkg finds all that it needs in PostgreSQL's image");

	my ($first_start) = $stage{postgres} =~ m{(echo .*) > /docker-entrypoint-initdb[.]d/\S+[.]sql$}m;
	$node->safe_psql('postgres', 'CREATE DATABASE image');
	$node->safe_psql('image', output_of(qw(sh -c), $first_start));

	local @ENV{qw(PGDATABASE LOCKFENCE_NO_AUTH)} = qw(image true);
	my $server = Lockfence::Serve->start_command(map { @{ decode_json($_) } } $stage{program} =~ /^(?:ENTRYPOINT|CMD) (.*)/mg);
	is($server->hold('x'), 1, "the program's command serves the database of the first start");
	$server->stop;
};

subtest 'the unit' => sub {
	my $text = slurp_file("$scratch/program/$unit");
	append_to_file('lockfence-serve.service', $text =~ s{^ExecStart=}{$&$scratch/program/usr/bin/}mr);
	is(output_of(qw(systemd-analyze verify ./lockfence-serve.service)), q{}, 'systemd understands every line');

	# What systemd would run, with the manual's environment file.
	my ($command) = $text =~ /^ExecStart=(.*)/m;
	my %variable = doc_block("$source/docs/installing.md", 'ini') =~ /^(\w+)=(.*)/mg;
	$node->safe_psql('postgres', "CREATE DATABASE $variable{PGDATABASE}; CREATE ROLE lockfence LOGIN");
	$node->safe_psql($variable{PGDATABASE}, 'CREATE EXTENSION lockfence; GRANT USAGE ON SCHEMA lockfence TO lockfence');
	local @ENV{qw(PGDATABASE PGUSER)} = ($variable{PGDATABASE}, 'lockfence');
	like(Lockfence::Serve->refusal($variable{PGDATABASE}), qr/^64 /, 'without options it ends with the code that stops restarts');
	$variable{OPTIONS} =~ s{/etc/lockfence/secret}{write_private("$scratch/secret", 'a-secret-for-the-unit')}e;
	my $server = Lockfence::Serve->start_command(split q{ }, $command =~ s/\$(\w+)/$variable{$1}/gr);

	is(output_of(qw(curl -s -o /dev/null -w %{http_code}), $server->url . '/healthz'), 200, 'it serves');
	is($server->acquire('x')->{status}, 401, 'but no lock without the secret');
	kill 'HUP', $server->pid;
	is($server->stop, 0, 'a reload does not end it, and a stop does');
};

chdir $source or BAIL_OUT("chdir: $!");
done_testing();
