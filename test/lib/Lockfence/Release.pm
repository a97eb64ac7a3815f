# Builds earlier releases, and installs them over the stage's own lockfence.
#
#   install_release('1.0.0');          # servers started from now on run that
#   install_release('current');        # the new files, under servers that may be running
#   $node->restart;
package Lockfence::Release;

use strict;
use warnings;

use Carp           qw(croak);
use Exporter       qw(import);
use File::Basename qw(basename dirname);
use File::Copy     qw(cp);
use File::Path     qw(make_path);
use IPC::Run       ();

our @EXPORT_OK = qw(output_of complete_installation build_release install_release releases);

my %COMMIT = ('1.0.0' => 'b53af3f', '1.1.0' => 'ae53d68');

# Oldest first.
sub releases {
	my @versions = sort keys %COMMIT;
	return @versions;
}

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
	$pg_config //= $ENV{PG_CONFIG};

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
# Options: parts (some of library, scripts and program), other => 1 (for the stage's --also), and
# source (a built tree to take the files from).
sub install_release {
	my ($version, %option) = @_;
	my $pg_config = $option{other} ? "$ENV{LOCKFENCE_OTHER_PREFIX}/bin/pg_config" : 'pg_config';
	my $source    = $option{source} // build_release($version, $option{other} ? $ENV{LOCKFENCE_OTHER_PG_CONFIG} : undef);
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

1;
