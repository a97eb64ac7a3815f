# A session remembers where it last saw a table's mark.  That never shows it the wrong one.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

# More than a session has bookmarks.
my $TABLES = 40;

my $server = Lockfence::Server->new;
my $writer = $server->session;

sub write_with {
	my ($table, $token, $key) = @_;
	return $writer->outcome("INSERT INTO $table VALUES (\$1, \$2)", $key // 0, $token);
}

sub create_protected {
	my ($table, $token, $per) = @_;

	$server->run("CREATE TABLE $table AS SELECT 0 AS id, ${token}::bigint AS fence_token");
	$server->run('SELECT lockfence.protect($1, per => $2)', $table, $per);
	return;
}

subtest 'the place now holds the mark of a key' => sub {
	create_protected('keyed', 5, 'id');
	is(write_with('keyed', 5, 1), q{}, 'a write finds the floor');
	my $place = $server->run('SELECT ctid FROM lockfence.fence_marks WHERE NOT has_key');

	$server->run($_)
		for 'DELETE FROM lockfence.fence_marks', 'VACUUM lockfence.fence_marks',
		q{INSERT INTO lockfence.fence_marks VALUES ('keyed', true, '1', 5), ('keyed', false, '', 9)};
	is($server->run('SELECT ctid FROM lockfence.fence_marks WHERE has_key'),
		$place, 'the marks change places');
	is(write_with('keyed', 5, 2), 'ERROR LF001', 'a new key meets the new floor');
};

subtest 'another session changes the mark' => sub {
	create_protected('plain', 5);
	is(write_with('plain', 5), q{}, 'a write finds it');
	$server->run(q{SELECT lockfence.raise_fence('plain', 6)});
	is(write_with('plain', 5), 'ERROR LF001', 'a raised mark counts');

	$server->run($_) for q{SELECT lockfence.raise_fence('plain', 7)}, 'VACUUM lockfence.fence_marks';
	is(write_with('plain', 6), 'ERROR LF001', 'also once the old version is gone');

	$server->run($_)
		for 'VACUUM FULL lockfence.fence_marks', q{SELECT lockfence.raise_fence('plain', 8)};
	is(write_with('plain', 7), 'ERROR LF001', 'and after the marks were rewritten');

	$server->run(q{SELECT lockfence.reset_fence('plain', 2)});
	is(write_with('plain', 2), q{}, 'so does a lowered one');
};

subtest 'tables share a bookmark' => sub {
	create_protected("shared_$_", $_ + 1) for 1 .. $TABLES;
	is_deeply(
		[ map { write_with("shared_$_", $_) } 1 .. $TABLES ],
		[ ('ERROR LF001') x $TABLES ],
		'each is judged by its own mark'
	);
};

done_testing();
