# Workloads that write to tables under a lock. A client never checks its own
# lease: whether a late write gets through is left to the database.
package Chaos::Traffic::Writers;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::System qw(nap);

our @EXPORT_OK = qw(counter raise_mark read_count stage_count commit add_entry count_under_lock);

my $TTL = 0.2;

# How each counter is kept safe: by the table's fence, by a guard, or by both.
my %PROTECTION = (
	whole => { fenced => 1 },
	keyed => { fenced => 1 },
	bound => { fenced => 1, guarded => 1 },
	guarded => { guarded => 1 });

sub ttl { return $TTL }

sub workloads
{
	my %rounds = (ledger => \&_keep_ledger);
	for my $style (keys %PROTECTION)
	{
		my $keys = $style eq 'whole' ? 1 : 2;
		$rounds{$style} = sub { count_under_lock(@_, $style, "$style-" . int rand $keys) };
	}
	return { name => 'straggler', round => \&_write_until_refused },
	  map { +{ name => "writer-$_", clients => 2, round => $rounds{$_}, through_pooler => $_ eq 'guarded' || $_ eq 'ledger' } }
	  keys %rounds;
}

# A holder's handle on one counter.
sub counter
{
	my ($caller, $style, $lock, $token, %facts) = @_;
	return {
		caller => $caller,
		style => $style,
		lock => $lock,
		token => $token,
		table => "${style}_counter",
		facts => { %{ $PROTECTION{$style} }, token => $token, %facts },
	};
}

# A guarded counter needs none: the grant itself shuts the old holder out.
sub raise_mark
{
	my ($counter) = @_;
	return 1 if $counter->{facts}{guarded};
	my $key = $counter->{style} eq 'whole' ? undef : $counter->{lock};
	return _call($counter, 'raise', {}, 'SELECT true FROM lockfence.raise_fence($1, $2, $3)',
		@{$counter}{qw(table token)}, $key);
}

sub read_count
{
	my ($counter) = @_;
	my $count = _call($counter, 'read', {},
		"SELECT coalesce(max(count), 0) FROM $counter->{table} WHERE key = \$1", $counter->{lock});
	$counter->{count} = $count + 1 if defined $count;
	return defined $count;
}

# Writes the count that was read, plus one, and leaves the transaction open.
sub stage_count
{
	my ($counter) = @_;
	my ($caller, $lock, $token) = @{$counter}{qw(caller lock token)};
	$caller->execute('BEGIN') or return 0;
	my $has_token =
	  $counter->{style} eq 'guarded'
	  ? _call($counter, 'guard', {}, 'SELECT true FROM lockfence.guard($1, $2)', $lock, $token)
	  : $caller->execute('SELECT lockfence.use_token($1)', $token);
	return $counter->{version} = $has_token && _store($counter, 'stage');
}

sub commit
{
	my ($counter) = @_;
	return defined _call($counter, 'write', { %{$counter}{qw(count version)} }, 'COMMIT');
}

sub add_entry
{
	my ($caller, $token) = @_;
	return _write_ledger($caller, $token, 'write',
		q{INSERT INTO ledger VALUES ('entry', $1) RETURNING true}, $token);
}

sub _call
{
	my ($counter, $kind, $facts, @query) = @_;
	return $counter->{caller}
	  ->call($kind, $counter->{lock}, { %{ $counter->{facts} }, %{$facts} }, @query);
}

sub _store
{
	my ($counter, $kind) = @_;
	my $changes = 'count = $2, fence_token = $3, version = c.version + 1';
	my $sql =
	  $counter->{count} > 1 && rand() < 0.7
	  ? "UPDATE $counter->{table} c SET $changes WHERE key = \$1"
	  : "INSERT INTO $counter->{table} AS c VALUES (\$1, \$2, 1, \$3)"
	  . " ON CONFLICT (key) DO UPDATE SET $changes";
	return _call($counter, $kind, { count => $counter->{count} },
		"$sql RETURNING version", @{$counter}{qw(lock count token)});
}

sub _sometimes_outstay_lease
{
	nap($TTL * (0.9 + rand 0.7)) if rand() < 0.004;
	return;
}

sub count_under_lock
{
	my ($caller, $style, $lock) = @_;
	my $token = $caller->acquire($lock, ttl => $TTL, wait => 0.5) or return;
	my $counter = counter($caller, $style, $lock, $token);
	if (raise_mark($counter))
	{
		for (0 .. rand 3)
		{
			_increment($counter) or last;
		}
	}
	$caller->release($lock, $token) if !$counter->{released};
	return;
}

# Read, modify, write. Returns whether the holder may go on.
sub _increment
{
	my ($counter) = @_;
	my ($caller, $lock, $token) = @{$counter}{qw(caller lock token)};
	read_count($counter) or return 0;
	_sometimes_outstay_lease();
	return _store($counter, 'write') if $counter->{style} ne 'guarded' && rand() < 0.5;

	if (stage_count($counter))
	{
		_sometimes_outstay_lease();
		$counter->{released} = $caller->release($lock, $token, deferred => 1) if rand() < 0.1;

		# After an error, COMMIT would report success for rolling back.
		return commit($counter) && !$counter->{released} if !$caller->was_unknown;
	}
	$caller->roll_back;
	return 0;
}

sub _keep_ledger
{
	my ($caller) = @_;
	my $token = $caller->acquire('ledger', ttl => $TTL, wait => 0.5) or return;
	for (0 .. rand 3)
	{
		_sometimes_outstay_lease();
		(rand() < 0.9 ? add_entry($caller, $token) : _clear_ledger($caller, $token)) or last;
	}
	$caller->release('ledger', $token);
	return;
}

# Keeps its token through a failover, even one that loses its grant.
sub _write_until_refused
{
	my ($caller) = @_;
	my $token = $caller->acquire('ledger', ttl => $TTL, wait => 0.5) or return;
	$caller->release('ledger', $token);
	for (1 .. 10)
	{
		nap(0.1);
		$caller->ensure_connected;
		last if !add_entry($caller, $token) && !$caller->was_unknown;
	}
	return;
}

# The mark must outlive the rows.
sub _clear_ledger
{
	my ($caller, $token) = @_;
	my $sql =
	  rand() < 0.05
	  ? 'TRUNCATE ledger'
	  : 'WITH gone AS (DELETE FROM ledger RETURNING 1) SELECT nullif(count(*), 0) FROM gone';
	if (   $caller->execute('BEGIN')
		&& $caller->execute('SELECT lockfence.use_token($1)', $token)
		&& defined _write_ledger($caller, $token, 'stage', $sql))
	{
		_sometimes_outstay_lease();
		return defined _write_ledger($caller, $token, 'write', 'COMMIT');
	}
	$caller->roll_back;
	return 0;
}

sub _write_ledger
{
	my ($caller, $token, $kind, @query) = @_;
	return $caller->call($kind, 'ledger', { fenced => 1, token => $token }, @query);
}

1;
