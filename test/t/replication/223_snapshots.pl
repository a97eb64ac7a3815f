# The token counter rises with the time, so that a restored disk or dump repeats no token.

use strict;
use warnings;

use File::Path       qw(remove_tree);
use Lockfence::Calls qw(terminate_keeper $IMPATIENT);
use Lockfence::Clock;
use Lockfence::Cluster;
use Lockfence::Test         qw(new_node session sql sqlstate wait_until);
use PostgreSQL::Test::Utils qw(run_command system_or_bail);
use Test::More;

my $HOUR = 3600;
my $YEAR = 365.25 * 24 * $HOUR;

my $node  = new_node('server', conf => 'autovacuum = off');
my $clock = Lockfence::Clock->new($node->basedir . '/clock');
my $ANY   = q{SELECT lockfence.acquire(gen_random_uuid()::text, 'x', durable => %s)};

sub token {
	my ($server, %where) = @_;
	return sql($server // $node, sprintf($ANY, 'true'), %where);
}

sub last_of_many {
	return sql($node, 'SELECT max(token) FROM (' . sprintf($ANY, 'i % 2 = 0') . ' FROM generate_series(1, 500) AS i) AS t (token)');
}

sub restart {
	my ($meanwhile) = @_;

	$node->stop('immediate');
	$meanwhile->() if $meanwhile;
	return $clock->start(sub { $node->start });
}

# A base backup that is started without recovery.signal keeps its timeline, as a disk snapshot does.
sub restore {
	my ($name) = @_;
	return restart(
		sub {
			remove_tree($node->data_dir);
			system_or_bail(qw(cp -a), $node->backup_dir . "/$name", $node->data_dir);
		});
}

subtest 'a new database' => sub {
	$node->backup('unused');
	is(token(), 1, 'begins at 1');
	terminate_keeper(session($node));
	is(token(), 2, 'and a new keeper goes on from there');
	$node->backup('early');
};

subtest 'a copy of the data directory' => sub {
	for my $copy (qw(early early unused early)) {
		my $highest = last_of_many();

		restore($copy);
		cmp_ok(token(), '>', $highest, "the $copy copy issues higher tokens");
	}
	sql($node, 'CREATE DATABASE later');
	sql($node, $ENV{LOCKFENCE_CREATE}, db => 'later');
	is(token($node, db => 'later'), 1, 'a database that is created afterwards begins at 1');

	sql($node, 'CREATE DATABASE saved TEMPLATE later');
	my $lost = token($node, db => 'later');
	cmp_ok(token($node, db => 'saved'), '>', $lost, 'a copy of it that was made as a template does not');

	sql($node, 'SELECT lockfence.advance_tokens(1000000000000)');
	$node->backup('advanced');
	my $highest = last_of_many();
	restore('advanced');
	cmp_ok(token(), '>', $highest, 'a copy made just after advance_tokens issues higher tokens');
};

subtest 'a dump' => sub {
	my ($dump) = run_command([ 'pg_dump', $node->connstr('postgres') ]);

	# Further than the leap that a restore makes.
	restart(sub { $clock->shift_to(5 * $HOUR) });
	for my $database (qw(first second)) {
		my $highest = token($node, db => $database eq 'first' ? 'postgres' : 'first');

		sql($node, "CREATE DATABASE $database");
		sql($node, $dump, db => $database);
		cmp_ok(token($node, db => $database), '>', $highest, "the $database restore issues higher tokens");
	}
};

subtest 'a restore under a keeper that runs' => sub {
	my ($dump) = run_command([ qw(pg_dump --data-only), $node->connstr('postgres') ]);
	my ($early, $sequence) = $dump =~ /\A(.*)^(SELECT pg_catalog.setval.*?;)$/ms;
	my $highest = last_of_many();

	sql($node, 'CREATE DATABASE in_use');
	sql($node, "$ENV{LOCKFENCE_CREATE}; SELECT lockfence.ping()", db => 'in_use');
	sql($node, $early, db => 'in_use');
	my $first = token($node, db => 'in_use');
	cmp_ok($first, '>', $highest, 'issues higher tokens as soon as the record has arrived');

	sql($node, $sequence, db => 'in_use');
	terminate_keeper(session($node, db => 'in_use'));
	cmp_ok(token($node, db => 'in_use'), '>', $first, 'and after the sequence has been set back');
};

subtest 'every hour' => sub {
	my $before = token();

	$clock->shift_to(6 * $HOUR + 1);
	cmp_ok(token() - $before, '>', $HOUR * 1e6, 'the counter rises');

	sql($node, 'CREATE DATABASE young');
	sql($node, $ENV{LOCKFENCE_CREATE}, db => 'young');
	token($node, db => 'young');
	$clock->shift_to(8 * $HOUR);
	is(token($node, db => 'young'), 2, 'but not before the first restart');
};

subtest 'a wrong clock' => sub {
	my $before = token();

	restart(sub { $clock->shift_to(-$YEAR) });
	my $behind = token();
	ok($behind > $before && $behind < $before + $HOUR * 1e6, 'one that is behind lowers nothing');

	$node->backup('behind');
	my $highest = last_of_many();
	restore('behind');
	cmp_ok(token(), '>', $highest, 'and a copy made meanwhile still rises');

	restart(sub { $clock->shift_to(100 * $YEAR) });
	my $rise = (token() - $behind) / 1e6;
	ok($rise > 9 * $YEAR && $rise < 10 * $YEAR + $HOUR, 'one that is far ahead costs ten years of tokens');

	sql($node, 'SELECT lockfence.advance_tokens((1::bigint << 52) - 10)');
	restart(sub { $clock->shift_to(101 * $YEAR) });
	is(token(), (1 << 52) + 1, 'and takes the counter no further than 2^52');
	$node->stop;
};

subtest 'tokens that are reserved ahead' => sub {
	my $server = new_node('reserving');
	my $admin  = session($server);

	# Each round records the counter, and reserves at once. The next keeper would start after the reserve.
	my $lead = sub {
		$admin->run('SELECT lockfence.advance_tokens(lockfence.advance_tokens(0) + 1e10::bigint), lockfence.acquire(
		             gen_random_uuid()::text, $1, durable => false)', 'x');
		return $admin->run(q{SELECT last_value - counter - 1e6 * extract(epoch FROM clock_timestamp() - recorded_at)
		                     FROM lockfence.tokens, lockfence.origin});
	};
	is(scalar(grep { $lead->() > 0 } 1 .. 20), 0, 'do not get ahead of the time');
	$server->stop;
};

# On a slow machine, an impatient call can end before the keeper has started.
sub verdict {
	my ($server, $call) = @_;

	return wait_until('the keeper answers', sub {
		my $state = sqlstate($server, $call, options => $IMPATIENT);
		return $state ne 'LF004' && $state;
	});
}

my $cluster = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");

subtest 'a primary that has been cut off for hours' => sub {
	my $alone = $cluster->primary;

	$clock->shift_to(0);
	$alone->stop;
	$clock->start(sub { $alone->start });
	token($alone);
	$cluster->cut_off($cluster->standbys);
	$clock->shift_to(5 * $HOUR);

	# The call fails, and leaves its grant unclaimed.
	my $enqueue = q{SELECT lockfence.enqueue('[{"id": "1", "names": ["untold"], "holder": "x", "durable": false}]')};
	is(verdict($alone, $enqueue), 'LF003', 'gives no token');
	my $untold = sql($alone, q{SELECT token FROM lockfence.leases WHERE name = 'untold'});
	like(session($alone, options => $IMPATIENT)->outcome(q{SELECT lockfence.renew('untold', $1)}, $untold),
		qr/\A(?:ERROR LF00[34]|f)\z/, 'nor does it renew one that it never gave');
};

subtest 'a deposed primary that restarts' => sub {
	my $deposed = $cluster->primary;

	$cluster->failover;
	my $successor = token($cluster->primary);
	$clock->shift_to(5 * $HOUR);
	$clock->start(sub { $deposed->start });
	is(verdict($deposed, sprintf($ANY, 'false')), 'LF003', 'gives no token, not even one that needs no quorum');
	cmp_ok(sql($deposed, 'SELECT last_value FROM lockfence.tokens'), '>', $successor, 'though its counter has risen past the successor');

	my $caller = session($deposed)->start(q{SELECT lockfence.acquire('seen', 'x', '1 hour', durable => false)});
	session($deposed)->await(q{SELECT count(*) = 1 FROM lockfence.grants WHERE name = 'seen'});
	my $renew = q{SELECT lockfence.renew(name, token) FROM lockfence.grants WHERE name = 'seen'};
	is(verdict($deposed, $renew), 'LF003', 'nor does it renew one that a view has shown');

	sql($deposed, 'CHECKPOINT');
	$deposed->stop('immediate');
	$clock->start(sub { $deposed->start });
	is(verdict($deposed, $renew), 'LF003', 'even after a crash');
};

done_testing();
