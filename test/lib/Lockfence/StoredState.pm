package Lockfence::StoredState;

# One of everything that a dump or an upgrade has to carry over, and the check
# that it all arrived and still works.

use strict;
use warnings;

use Exporter         qw(import);
use Lockfence::Calls qw(acquire);
use Lockfence::Session;
use Test::More;

our @EXPORT_OK = qw(store_state check_state);

my $RETRY    = q{SELECT lockfence.acquire('job', 'worker "é"', '1 hour', request_id => 'id')};
my %CONTENTS = (
	locks =>
		'SELECT name, holder, token, owner, acquired_at, expires_at FROM lockfence.locks ORDER BY name',
	fences => 'SELECT * FROM lockfence.fences ORDER BY table_name::text',
	marks  => 'SELECT * FROM lockfence.marks ORDER BY table_name::text, key',
);

# Creates the role and the database "app". Returns what check_state expects.
# A function, if given, stores more on a superuser's session.
sub store_state {
	my ($node, $store_more) = @_;
	$node->safe_psql('postgres',
		'CREATE ROLE app LOGIN; CREATE ROLE other LOGIN; CREATE DATABASE app');
	$node->safe_psql('app', $ENV{LOCKFENCE_CREATE});
	$node->safe_psql('app', <<~'SQL');
        ALTER DATABASE app SET lockfence.evict_after = '7s';
        GRANT USAGE ON SCHEMA lockfence TO app, other;
        CREATE TABLE whole (fence_token bigint);
        CREATE TABLE keyed (tenant text, fence_token bigint);
        CREATE TABLE guarded (epoch bigint);
        SELECT lockfence.protect('whole');
        SELECT lockfence.protect('keyed', per => 'tenant');
        SELECT lockfence.protect('guarded', 'epoch', lock => 'job');

        -- Higher than a new counter could leap.
        SELECT lockfence.advance_tokens(1000000000000);

        -- Marks that the rows alone would not give.
        INSERT INTO whole VALUES (5);
        SELECT lockfence.raise_fence('whole', 50);
        INSERT INTO keyed VALUES ('kept', 7), ('deleted', 9);
        SET lockfence.token = 20;
        DELETE FROM keyed WHERE tenant = 'deleted';
        SQL

	my $admin = Lockfence::Session->new($node, dbname => 'app');
	my %kept =
		(token => Lockfence::Session->new($node, dbname => 'app', user => 'app')->run($RETRY));
	$admin->run('INSERT INTO guarded VALUES ($1)', $kept{token});
	$admin->run(q{SELECT lockfence.release('cron', $1, min_hold => '1 hour')},
		acquire($admin, 'cron'));
	$store_more->($admin) if $store_more;
	$kept{highest} = acquire($admin, 'released');
	$admin->run(q{SELECT lockfence.release('released', $1)}, $kept{highest});
	$kept{$_} = $admin->run($CONTENTS{$_}) for keys %CONTENTS;
	$admin->quit;
	return \%kept;
}

# Returns the highest token that it was given.
sub check_state {
	my ($node, $database, $kept) = @_;
	my ($admin, $app, $other) =
		map { Lockfence::Session->new($node, dbname => $database, @{$_}) } [], [ user => 'app' ],
		[ user => 'other' ];
	my $renew = "SELECT lockfence.renew('job', $kept->{token})";

	is($admin->outcome($CONTENTS{$_}), $kept->{$_}, "the $_ are the same") for sort keys %CONTENTS;
	is($other->outcome("SELECT lockfence.try_acquire('$_', 'y')"), 'NULL', "\"$_\" is unavailable")
		for qw(job cron);
	is($other->outcome($renew), 'ERROR 42501',  'another role cannot renew');
	is($app->outcome($renew),   't',            'the owner can');
	is($app->outcome($RETRY),   $kept->{token}, 'a retry finds its grant');

	my @writes = (
		[ 'whole VALUES (49)',                   'ERROR LF001' ],
		[ 'whole VALUES (50)',                   q{} ],
		[ q{keyed VALUES ('deleted', 19)},       'ERROR LF001' ],
		[ q{keyed VALUES ('kept', 7)},           q{} ],
		[ "guarded VALUES ($kept->{token} + 1)", 'ERROR LF001' ],
		[ "guarded VALUES ($kept->{token})",     q{} ],
	);
	is($admin->outcome("INSERT INTO $_->[0]"), $_->[1], "INSERT INTO $_->[0]") for @writes;

	my $next = acquire($admin, 'released');
	cmp_ok($next, '>', $kept->{highest}, 'tokens rise');
	return $next;
}

1;
