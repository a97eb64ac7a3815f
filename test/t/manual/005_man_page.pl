# The man page and bash completion know the commands and options that the program's help has.
use strict;
use warnings;

use List::Util         qw(uniq);
use Lockfence::Release qw(output_of);
use PostgreSQL::Test::Utils;
use Test::More;

my $page = slurp_file('src/cli/share/lockfence.1') =~ s/\\f[BIR]//gr =~ s/\\-/-/gr;

sub options_in {
	my (@lines) = @_;
	return uniq sort map { /(?<![\w-])(--?[[:alpha:]][[:lower:]-]*)/g } @lines;
}

# The tags of a section's list.
sub tags_under {
	my ($heading) = @_;
	my ($section) = $page =~ /^[.]S[HS] $heading\n(.*?)^[.]S[HS] /ms;
	return ($section // q{}) =~ /^[.]TP\n(.*)/mg;
}

# What bash offers at the end of the line.
sub completions {
	my ($line) = @_;
	return [ uniq sort split /\n/, output_of('bash', '-c', <<~'SH', 'bash', $line) ];
		source /usr/share/bash-completion/bash_completion
		source src/cli/share/completions/lockfence
		compopt() { :; }  # works only at a prompt
		COMP_LINE=$1 COMP_POINT=${#1}
		read -ra COMP_WORDS <<<"$1"
		[[ $1 != *' ' ]] || COMP_WORDS+=('')
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		_lockfence lockfence
		printf '%s\n' "${COMPREPLY[@]}"
		SH
}

my @commands = uniq sort +output_of(qw(lockfence --help)) =~ /^  lockfence ([a-z]+)/mg;
cmp_ok(scalar @commands, '>', 5, 'the help lists commands');
is_deeply([ sort $page =~ /^[.]SS (.*)/mg ], \@commands, 'the page has a section for each');
is_deeply(completions('lockfence '), [ '--help', '--version', @commands ], 'each is completed');

for my $command (@commands) {
	my $help    = output_of('lockfence', $command, '--help') =~ s/^Example.*//msr;
	my @options = options_in('--help', $help =~ /^  lockfence $command (--\w+)/m, $help =~ /^ {2,6}(-\N*?)(?: {2}|$)/mg);

	is_deeply([ options_in(map { tags_under($_) } 'OPTIONS', $command) ], \@options, "$command: the page has its options");
	is_deeply(completions("lockfence $command -"), [ grep { /^--/ } @options ], "$command: they are completed");
}

is_deeply(completions('lockfence serve --tls-key LICEN'),  ['LICENSE'], 'so is a file');
is_deeply(completions('lockfence run --once-per m'),       [qw(minute month)], 'and a period');
is_deeply(completions('lockfence run --holder -'),         [],          'but no other value');
is_deeply(completions('lockfence run job -- pg_baseback'), ['pg_basebackup'], 'and the command to run');

done_testing();
