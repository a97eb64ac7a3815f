# The check that holds the source's layers refuses each kind of wrong include.
use strict;
use warnings;

use File::Basename qw(dirname);
use File::Path     qw(make_path);
use PostgreSQL::Test::Utils;
use Test::More;

my %SOUND = (
	'common/shared.h'     => q{"common/hashfn.h"},
	'lock/for_fence.h'    => q{"common/shared.h"},
	'lock/model/lease.h'  => q{"common/shared.h"},
	'lock/ipc/mailbox.h'  => q{"lock/model/lease.h"},
	'lock/backend/call.h' => q{"lock/ipc/mailbox.h"},
	'lock/keeper/batch.h' => q{"lock/ipc/mailbox.h"},
	'fence/marks.h'       => q{"lock/for_fence.h"},
	'lockfence.c'         => q{"fence/marks.h"},
	'cli/db/connect.h'    => q{<libpq-fe.h>},
	'cli/db/query.h'      => q{"cli/db/connect.h"},
	'cli/db/query.c'      => q{"cli/db/query.h"},
	'cli/run/job.h'       => q{"cli/db/query.h"},
	'cli/main.c'          => q{"cli/run/job.h"},
);

# The outcome for a tree of these files, each with its one include.
sub check {
	my (%includes) = @_;
	my $root = PostgreSQL::Test::Utils::tempdir();

	for my $file (keys %includes) {
		make_path(dirname("$root/$file"));
		append_to_file("$root/$file", "#include $includes{$file}\n");
	}
	my ($report) = run_command([ 'test/scripts/check-layers', $root ]);
	return ($? ? 'refused: ' : 'passed') . $report =~ s{\Q$root\E[/:] ?}{}gr;
}

is(check(%SOUND), 'passed', 'includes that point down pass');

for my $case (
	[ 'common/stats.c',       q{"lock/model/lease.h"},    'common may not include lock/model/lease.h' ],
	[ 'lock/model/store.c',   q{"lock/ipc/mailbox.h"},    'lock/model may not include lock/ipc/mailbox.h' ],
	[ 'lock/backend/guard.c', q{"lock/keeper/batch.h"},   'lock/backend may not include lock/keeper/batch.h' ],
	[ 'lock/keeper/queue.c',  q{"../backend/call.h"},     'lock/keeper may not include lock/backend/call.h' ],
	[ 'fence/admit.c',        q{<lock/ipc/mailbox.h>},    'fence may not include lock/ipc/mailbox.h' ],
	[ 'cli/serve/pool.c',     q{"cli/run/job.h"},         'cli/serve may not include cli/run/job.h' ],
	[ 'cli/db/error.c',       q{"common/shared.h"},       'cli/db may not include common/shared.h' ],
	)
{
	my ($file, $include, $fault) = @{$case};
	is(check(%SOUND, $file => $include), "refused: $file:1: $fault", $fault);
}

is(
	check(%SOUND, 'cli/db/connect.c' => q{"query.h"}),
	'refused: include cycle: cli/db/connect -> cli/db/query -> cli/db/connect',
	'two modules may not include each other'
);
is(
	check(%SOUND, 'lock/stray.c' => q{"postgres.h"}),
	'refused: lock/stray.c: belongs to no layer',
	'a new folder needs its place in the order'
);

done_testing();
