# A guard covers what its transaction writes through postgres_fdw.
use strict;
use warnings;

use Lockfence::Test qw(new_node session);
use Test::More;

my $node  = new_node('main', conf => 'lockfence.evict_after = -1');
my $admin = session($node);

$admin->run(sprintf <<~'SQL', $node->host, $node->port);
	CREATE EXTENSION postgres_fdw;
	CREATE SERVER elsewhere FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%s', dbname 'postgres');
	CREATE USER MAPPING FOR CURRENT_USER SERVER elsewhere;
	CREATE TABLE ledger (entry int);
	CREATE FOREIGN TABLE remote_ledger (entry int) SERVER elsewhere OPTIONS (table_name 'ledger');

	CREATE TABLE outbox (entry int);
	CREATE FUNCTION forward() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO remote_ledger VALUES (NEW.entry); RETURN NULL; END $$;
	CREATE CONSTRAINT TRIGGER forward AFTER INSERT ON outbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION forward();
	SQL

sub take {
	$admin->run(q{SELECT lockfence.force_release('job')});
	return $admin->run(q{SELECT lockfence.acquire('job', 'holder', '1 hour')});
}

sub ledger {
	return $admin->run(q{SELECT string_agg(entry::text, ' ' ORDER BY entry) FROM ledger});
}

my %writes = (
	'an INSERT'          => 'INSERT INTO remote_ledger VALUES (2)',
	'a COPY'             => q{COPY remote_ledger FROM PROGRAM 'echo 2'},
	'a savepoint'        => 'SAVEPOINT s; INSERT INTO remote_ledger VALUES (2); RELEASE s',
	'a deferred trigger' => 'INSERT INTO outbox VALUES (2)',
);
for my $how (sort keys %writes) {
	subtest "a session's first foreign write is $how" => sub {
		$admin->run('TRUNCATE ledger; INSERT INTO ledger VALUES (1)');
		for my $is_stale (1, 0) {
			my $writer = session($node);

			$writer->run(sprintf "BEGIN; SELECT lockfence.guard('job', %d); $writes{$how}", take());
			take() if $is_stale;
			is($writer->sqlstate('COMMIT'), $is_stale ? 'LF001' : '00000', $is_stale ? 'a stale holder is refused' : 'a live one commits');
			is(ledger(), $is_stale ? '1' : '1 2', 'and the other server agrees');
		}
	};
}

subtest 'a procedure that commits' => sub {
	$admin->run('TRUNCATE ledger; INSERT INTO ledger VALUES (1)');
	for my $how ('an INSERT', 'a COPY') {
		is(session($node)->sqlstate(sprintf <<~'SQL', take(), $writes{$how}), 'LF001', "after $how, it is refused");
			DO $$ BEGIN
				PERFORM lockfence.guard('job', %d), lockfence.force_release('job');
				%s;
				COMMIT;
			END $$
			SQL
		is(ledger(), '1', 'and has written nothing');
	}
};

subtest "a session's first guard comes from a trigger of a COPY" => sub {
	$admin->run(sprintf <<~'SQL', take());
		CREATE TABLE routed (entry int) PARTITION BY LIST (entry);
		CREATE FOREIGN TABLE routed_away PARTITION OF routed DEFAULT SERVER elsewhere OPTIONS (table_name 'ledger');
		CREATE FUNCTION guard_and_lose() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN PERFORM lockfence.guard('job', %d), lockfence.force_release('job'); RETURN NULL; END $$;
		CREATE TRIGGER guard BEFORE INSERT ON routed EXECUTE FUNCTION guard_and_lose();
		SQL
	is(session($node)->sqlstate(q{COPY routed FROM PROGRAM 'echo 2'}), 'LF001', 'it is refused');
	is(ledger(), '1', 'and has written nothing');
};

subtest 'a release after nothing but a foreign write' => sub {
	my ($holder, $token) = (session($node), take());

	$holder->run("BEGIN; WITH w AS (INSERT INTO remote_ledger VALUES (3) RETURNING 1) SELECT lockfence.release('job', $token) FROM w");
	is($admin->run(q{SELECT lockfence.try_acquire('job', 'next')}), 'NULL', 'waits for the commit');
	$holder->run('COMMIT');
	$admin->run(q{SELECT lockfence.acquire('job', 'next', wait => '1 minute')});
	is(ledger(), '1 3', 'so the next holder sees the write');
};

done_testing();
