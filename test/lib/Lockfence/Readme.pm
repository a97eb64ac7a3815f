# Runs the README's first SQL example as a reader would: one statement after another, in one session.
package Lockfence::Readme;

use strict;
use warnings;

use Exporter        qw(import);
use Lockfence::Test qw(doc_block session);
use Test::More;

our @EXPORT_OK = qw(check_first_example);

# The comment after a statement may promise a value, "-- 2" or "-- 'done'", or an error, "-- ERROR LF001".
sub check_first_example {
	my ($node, $readme) = @_;
	my $example  = doc_block($readme, 'sql');
	my $session  = session($node);
	my $refusals = 0;

	while ($example =~ /\G \s* (?: --\N* \s* )* (.+?;) [ ]* (--\N*)? $/gmsx) {
		my ($statement, $promise) = ($1, $2 // q{});
		my ($state) = $promise =~ /ERROR\W+([0-9A-Z]{5})\b/;
		my ($value) = $promise =~ /^--[ ](?|(\d+)\b|'(\w+)')/x;
		my $outcome = $session->outcome($statement);

		is(defined $session->error ? $outcome : 'success', $state ? "ERROR $state" : 'success', $statement)
		  or diag $session->error;
		is($outcome, $value, "it prints $value") if defined $value;
		$refusals++ if $outcome eq 'ERROR LF001';
	}
	ok($refusals, 'the example shows a stale write refused');
	$session->quit;
	return;
}

1;
