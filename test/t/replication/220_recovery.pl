# Tokens rise after going back in time: point-in-time recovery and
# a logical switchover, each done as docs/deployment.md says.

use strict;
use warnings;

use Lockfence::Calls qw(acquire advance_as_documented terminate_keeper);
use Lockfence::Session;
use Lockfence::Test qw(new_node);
use PostgreSQL::Test::Cluster;
use Test::More;

my $origin = new_node('origin', init => { allows_streaming => 'logical', has_archiving => 1 });

# Goes far beyond any values reserved so far. Returns the last token.
sub issue_many {
	my ($session, $name) = @_;
	$session->run('SELECT lockfence.advance_tokens(lockfence.advance_tokens(0) + 100000000)');
	return acquire($session, $name);
}

sub await_archived {
	my ($session) = @_;
	my $segment = $session->run('SELECT pg_walfile_name(pg_switch_wal())');
	$session->await('SELECT last_archived_wal >= $1 FROM pg_stat_archiver', $segment);
	return;
}

# The recovered server inherits archive_command, and so shares the archive.
sub recover {
	my ($name) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);
	$node->init_from_backup($origin, 'base', has_restoring => 1, standby => 0);
	$node->append_conf('postgresql.conf', <<~'CONF');
        recovery_target_name = 'target'
        recovery_target_timeline = 'current'
        recovery_target_action = 'promote'
        CONF
	$node->start;
	my $session = Lockfence::Session->new($node);
	$session->await('SELECT NOT pg_is_in_recovery()');
	return $session;
}

subtest 'point-in-time recovery' => sub {
	my $admin = Lockfence::Session->new($origin);
	$origin->backup('base');
	my $kept = acquire($admin, 'kept');
	$admin->run(q{SELECT pg_create_restore_point('target')});
	my $highest = issue_many($admin, 'lost');
	await_archived($admin);

	for my $attempt (qw(first second)) {
		my $recovered = recover($attempt);
		is($recovered->outcome(q{SELECT lockfence.is_held('kept', $1)}, $kept),
			't', "$attempt: an earlier lease lives");
		cmp_ok(acquire($recovered, 'lost'),
			'>', $highest, "$attempt: tokens are above all the lost ones");
		$highest = issue_many($recovered, 'lost again');
		await_archived($recovered);
	}
};

subtest 'a logical switchover' => sub {
	my $subscriber = new_node('subscriber');
	my ($old, $new) = map { Lockfence::Session->new($_) } $origin, $subscriber;
	$_->run('CREATE TABLE report (id int PRIMARY KEY, fence_token bigint)') for $old, $new;
	$old->run($_)
		for q{SELECT lockfence.protect('report')}, 'CREATE PUBLICATION switchover FOR TABLE report';
	$new->run(
		sprintf
			q{CREATE SUBSCRIPTION switchover CONNECTION '%s dbname=postgres' PUBLICATION switchover},
		$origin->connstr
	);
	my $stale = acquire($old, 'reporter');
	$old->run('INSERT INTO report VALUES (1, $1)', $stale);

	$new->await('SELECT count(*) = 1 FROM report');

	my $promotable = q{SELECT ok FROM lockfence.health WHERE item = 'promotable_standbys'};
	is($old->outcome($promotable), 't', 'an asynchronous subscriber does no harm');
	$old->run($_)
		for q{ALTER SYSTEM SET synchronous_standby_names = '*'}, 'SELECT pg_reload_conf()';
	$old->await(
		q{SELECT bool_or(sync_state = 'sync' AND replay_lsn IS NOT NULL) FROM pg_stat_replication});
	is($old->outcome($promotable), 'f', 'health reports a synchronous one');
	$old->run($_) for 'ALTER SYSTEM RESET synchronous_standby_names', 'SELECT pg_reload_conf()';
	$old->await(q{SELECT current_setting('synchronous_standby_names') = ''});
	terminate_keeper($old);

	$new->run($_) for 'DROP SUBSCRIPTION switchover', q{SELECT lockfence.protect('report')};
	is($new->outcome('INSERT INTO report VALUES (2, $1)', $stale - 1),
		'ERROR LF001', 'the mark is back');
	advance_as_documented($subscriber, $old->run('SELECT lockfence.advance_tokens(0)'));
	cmp_ok(acquire($new, 'reporter'), '>', $stale, 'tokens rise');
};

done_testing();
