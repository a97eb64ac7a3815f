# Builds earlier releases, and installs them over the stage's own lockfence.
#
#   install_release('1.0.0');          # servers started from now on run that
#   install_release('current');        # the new files, under servers that may be running
#   $node->restart;
package Lockfence::Release;

use strict;
use warnings;

use Carp            qw(croak);
use Exporter        qw(import);
use File::Basename  qw(basename dirname);
use File::Copy      qw(cp);
use File::Path      qw(make_path);
use IPC::Run        ();
use Lockfence::Test qw(sql sqlstate);
use Test::More;

our @EXPORT_OK = qw(output_of complete_installation build_release install_release store_data check_data);

my %COMMIT = ('1.0.0' => 'b53af3f');

my $STATE = <<'SQL';
SELECT name, holder, token, owner, acquired_at, expires_at FROM lockfence.locks ORDER BY name;
SELECT table_name::text, token_column, per, lock, enforced FROM lockfence.fences ORDER BY 1;
SELECT table_name::text, key, token FROM lockfence.marks ORDER BY 1, 2;
SQL

# Standard output and error of a command that must succeed.
sub output_of {
	my (@command) = @_;
	my $output;
	IPC::Run::run(\@command, \undef, '>&', \$output) or croak "@command failed:\n$output";
	chomp $output;
	return $output;
}

# Turns the DESTDIR of a `make install` into a whole PostgreSQL, and returns its install_path.
sub complete_installation {
	my ($root) = @_;
	return dirname(output_of('test/scripts/private-postgresql', $root));
}

# Returns the release's built source tree; "current" is this one.  It is built once for each stage
# and PostgreSQL, from the repository: the stage needs --with-git.
sub build_release {
	my ($version, $pg_config) = @_;
	return $ENV{TESTDIR} if $version eq 'current';
	$pg_config //= 'pg_config';

	my $commit  = $COMMIT{$version} // croak "$version is not a release";
	my ($major) = output_of($pg_config, '--version') =~ /(\d+)/;
	my $source  = "$ENV{TMPDIR}/lockfence-$version-for-$major";
	if (!-d $source) {
		make_path("$source.new");
		eval { output_of('git', '-C', $ENV{TESTDIR}, 'archive', "--output=$source.tar", $commit); 1 }
			or croak "lockfence $version is commit $commit, so this needs a full clone.\n$@";
		output_of('tar', '-xf', "$source.tar", '-C', "$source.new");
		output_of('make', '-j2', '-C', "$source.new", "PG_CONFIG=$pg_config");
		rename "$source.new", $source or croak "rename $source.new: $!";
	}
	return $source;
}

# Replaces files as a package manager does, so a process keeps the one that it has loaded.  This
# affects every server of the stage: no other test may be running.
# Options: parts (some of library, scripts and program), pg_config (of another staged PostgreSQL).
sub install_release {
	my ($version, %option) = @_;
	my $pg_config = $option{pg_config} // 'pg_config';
	my $source    = build_release($version, $option{pg_config} // $ENV{PG_CONFIG});
	my ($bindir, $pkglibdir, $sharedir) = split /\n/,
		output_of($pg_config, qw(--bindir --pkglibdir --sharedir));
	my %parts = (
		program => [ $bindir,               'lockfence' ],
		library => [ $pkglibdir,            'lockfence.so' ],
		scripts => [ "$sharedir/extension", '{lockfence.control,lockfence--*.sql,sql/lockfence--*.sql}' ],
	);

	for my $part (@{ $option{parts} // [ keys %parts ] }) {
		my ($directory, $files) = @{ $parts{$part} };
		croak "$directory is not the stage's" if index($directory, "$ENV{LOCKFENCE_STAGE}/") != 0;
		unlink glob "$directory/lockfence--*.sql";
		for my $file (glob "$source/$files") {
			cp($file, "$directory/lockfence.new")                                or croak "copy $file: $!";
			rename "$directory/lockfence.new", "$directory/" . basename($file) or croak "rename: $!";
		}
	}
	return;
}

# Returns what check_data needs.  The marks have outlived their rows, and the highest token its
# lock, so neither can be worked out again from what is left.
sub store_data {
	my ($node) = @_;
	my %stored;

	$stored{stale} = sql($node, q{SELECT lockfence.acquire('other', 'a', '1 day')});
	$stored{live}  = sql($node, q{SELECT lockfence.acquire('billing', 'b', '1 day')});
	$stored{last}  = sql($node, q{SELECT lockfence.acquire('released', 'c', '1 day')});
	sql($node, <<~"SQL");
		SELECT lockfence.release('released', $stored{last});
		CREATE TABLE whole (tenant int, fence_token bigint);
		CREATE TABLE keyed (LIKE whole);
		CREATE TABLE guarded (LIKE whole);
		SELECT lockfence.protect('whole'), lockfence.protect('keyed', per => 'tenant'),
			lockfence.protect('guarded', lock => 'billing');
		SET lockfence.token = $stored{live};
		INSERT INTO whole VALUES (1);
		INSERT INTO keyed VALUES (1);
		INSERT INTO guarded VALUES (1);
		DELETE FROM whole;
		DELETE FROM keyed;
		SQL
	$stored{state} = sql($node, $STATE);
	is(scalar(split /\n/, $stored{state}), 8, 'two locks, three fences and three marks are stored');
	return \%stored;
}

sub check_data {
	my ($node, $stored) = @_;
	my ($stale, $live)  = @{$stored}{qw(stale live)};

	is(sql($node, $STATE), $stored->{state}, 'locks, fences and marks are unchanged');
	is(sqlstate($node, q{SELECT lockfence.acquire('billing', 'd')}), '55P03', 'a lock is still held');
	is(sql($node, "SELECT lockfence.renew('billing', $live)"),       't',     'its holder renews it');
	cmp_ok(sql($node, q{SELECT lockfence.acquire('released', 'd', '1 day')}),
		'>', $stored->{last}, 'tokens go on rising');

	for my $table (qw(whole keyed guarded)) {
		is(sqlstate($node, "INSERT INTO $table VALUES (1, $stale)"), 'LF001', "$table refuses a stale token");
		is(sqlstate($node, "INSERT INTO $table VALUES (1, $live)"),  '00000', "$table takes the live one");
	}
	is(sqlstate($node, "INSERT INTO keyed VALUES (2, $stale)"), '00000', 'keys keep their own marks');
	return;
}

1;
