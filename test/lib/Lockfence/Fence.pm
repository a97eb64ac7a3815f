# What the tests of the fence share.
package Lockfence::Fence;

use strict;
use warnings;

use Exporter        qw(import);
use Lockfence::Test qw(:all);
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(%FENCE_KINDS fresh_table open_transaction wait_until_blocked was_evicted);

# The arguments of protect for the two kinds of fence, which lock in different ways.
our %FENCE_KINDS = ('whole table' => q{}, 'per key' => q{, per => 'tenant'});

# Makes table t anew, with a mark of 5 for tenants 1 (rows 1 and 2) and 2 (row 3).
sub fresh_table {
	my ($node, $options, $partitioned) = @_;
	my $layout = !$partitioned ? q{} : q{
		PARTITION BY LIST (tenant);
		CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
		CREATE TABLE t_rest PARTITION OF t DEFAULT};

	return sql(
		$node, qq{
		DROP TABLE IF EXISTS t;
		CREATE TABLE t (id int, tenant int, fence_token bigint) $layout;
		INSERT INTO t VALUES (1, 1, 5), (2, 1, 5), (3, 2, 5);
		SELECT lockfence.protect('t' $options)});
}

# A session that has run the statements and not committed.
sub open_transaction {
	my ($node, $statements) = @_;
	my $session = session($node);

	$session->run("BEGIN; $statements");
	return $session;
}

sub wait_until_blocked {
	my ($node, $session) = @_;
	return wait_for_sql($node, 'SELECT pg_blocking_pids(' . $session->pid . q{) <> '{}'});
}

# Waits for the process to exit, and tells whether an eviction is what ended it.
sub was_evicted {
	my ($node, $pid) = @_;

	wait_for_sql($node, "SELECT count(*) FROM pg_stat_activity WHERE pid = $pid", 0);
	my $log = slurp_file($node->logfile);
	return scalar($log =~ /\[$pid\].*FATAL:[ ]+(?:terminating.*administrator|evicting)/
		  && $log =~ /\[$pid\].*evicting transaction with stale|evicting process $pid\b/);
}

1;
