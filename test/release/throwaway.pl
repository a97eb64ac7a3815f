# A throwaway cluster works for a user who is not root, beside another, and is gone afterwards,
# however it ends.  A machine that lacks something is told what.  Run by `make test-package`.
use strict;
use warnings;

use IPC::Run        ();
use Lockfence::Test qw(wait_until);
use PostgreSQL::Test::Utils;
use Test::More;

$ENV{LOCKFENCE_TMPDIR} = PostgreSQL::Test::Utils::tempdir_short();

# Starts `make sandbox` in a process group of its own, as a terminal would.
sub start_sandbox {
	my (@command) = @_;
	my $query     = "SELECT 'pid ' || pg_backend_pid() FROM pg_extension WHERE extname = 'lockfence';\n";
	my %sandbox   = (in => $query, out => q{});

	$sandbox{run} = IPC::Run::start([ 'setsid', @command ], \$sandbox{in}, '>&', \$sandbox{out});
	wait_until('psql answers', sub { $sandbox{run}->pump_nb; $sandbox{out} =~ /rows?[)]|error/i }, 300);
	($sandbox{backend}) = $sandbox{out} =~ /pid (\d+)/ or BAIL_OUT($sandbox{out});
	$sandbox{group} = $sandbox{run}{KIDS}[0]{PID};
	return \%sandbox;
}

sub is_running {
	my ($pid) = @_;
	return defined readlink "/proc/$pid/exe";
}

my %sandbox = (
	left        => start_sandbox(qw(make sandbox)),
	terminated  => start_sandbox(qw(make sandbox)),
	interrupted => start_sandbox(qw(env with_asserts=yes test/scripts/stage test/scripts/sandbox)),
);
is(scalar(grep { is_running($_->{backend}) } values %sandbox), 3, 'three run side by side');

kill 'STOP',  $sandbox{interrupted}{backend};
kill '-INT',  $sandbox{interrupted}{group};
kill '-TERM', $sandbox{terminated}{group};
for my $ending (qw(interrupted terminated left)) {
	ok(is_running($sandbox{left}{backend}), 'the others did not stop it') if $ending eq 'left';
	$sandbox{$ending}{run}->finish;
	ok(!is_running($sandbox{$ending}{backend}), "$ending: its server has stopped");
}
is_deeply([ glob "$ENV{LOCKFENCE_TMPDIR}/*" ], [], 'no file is left');

my $scratch = PostgreSQL::Test::Utils::tempdir();
append_to_file("$scratch/pg_config", <<~"SH");
	#!/bin/sh
	[ "\$1" = --version ] && echo 'PostgreSQL 14.9' || exec '$ENV{PG_CONFIG}' "\$@"
	SH
chmod 0755, "$scratch/pg_config";
command_fails_like([ 'make', "PG_CONFIG=$scratch/pg_config" ],
	qr/supports PostgreSQL 15 to 18.*14[.]9/, 'an unsupported version fails at once');
command_fails_like([ 'make', "PG_CONFIG=$scratch/absent" ],
	qr/development files were not found/, 'so does a missing PostgreSQL');
command_fails_like([ 'make', 'demo', "PG_CONFIG=$scratch/absent" ],
	qr/Missing packages.*postgresql-server-dev/, 'with nobody to ask, the demo names what it needs');

done_testing();
