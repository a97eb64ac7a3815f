# Copies the views attempts and runs into the history, once the traffic has stopped.
#
# Each row is a line of the kind "row". A window of the kind "audit" says when they
# were read, and above which token no attempt can have been trimmed.
package Chaos::Audit;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::System qw(write_file);
use Lockfence::Cluster qw(insist);
use Lockfence::Wait qw(now);

our @EXPORT_OK = qw(audit);

# One statement sees both views at one moment. Attempts are trimmed in the order of
# their ends, not of their tokens, so only the newer half is certain to be whole.
# The libraries' attempts are not judged.
my $LINES = q{
	WITH attempt AS (SELECT * FROM lockfence.attempts)
	SELECT string_agg(line, E'\n') FROM (
		SELECT format('audit - whole_above=%s => END ok -',
		              CASE WHEN count(*) < 100000 THEN 0 ELSE percentile_disc(0.5) WITHIN GROUP (ORDER BY token) END)
		FROM attempt
		UNION ALL
		SELECT format('row %s view=attempts token=%s run=%s holder=%s%s => END ok %s',
		              name, token, run, holder, ' detail=' || detail, outcome)
		FROM attempt WHERE name !~ '^library-'
		UNION ALL
		SELECT format('row %s view=runs token=%s run=%s holder=%s => END ok -', name, token, run, holder)
		FROM lockfence.runs WHERE name !~ '^library-') AS lines (line)};

sub audit
{
	my ($primary, $history) = @_;
	my $start = sprintf '%.6f', now();
	my $lines = insist($primary, $LINES);
	my $end = sprintf '%.6f', now();
	return write_file("$history/audit", '>', join '', map { "$start " . s/=> END/=> $end/r . "\n" } split /\n/, $lines);
}

1;
