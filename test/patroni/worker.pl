# Usage: worker.pl CONNINFO HOLDER
#
# Until SIGTERM: takes one of two locks, adds one to that lock's counter by reading and then
# writing it, and releases the lock.  Every step is repeated until a primary answers it.  Prints
# a line of JSON for each turn.

use strict;
use warnings;

use DBI;
use IO::Handle;
use JSON::PP    qw(encode_json);
use Lockfence::Wait qw(now wait_until);

my ($conninfo, $holder) = @ARGV;
my ($connection, $stopping);

# A lost connection, a shutdown, a standby, or no quorum.  Any other error is a finding.
my $TRANSIENT = qr/^(?:08...|22000|57P0[123]|25006|LF00[34])$/;

sub insist {
	my ($sql, @parameters) = @_;
	my $value;

	wait_until(
		"a primary answers $sql",
		sub {
			$connection //= DBI->connect("dbi:Pg:$conninfo", undef, undef, { PrintError => 0 }) // return 0;
			($value) = $connection->selectrow_array($sql, undef, @parameters);
			return 1 if defined $value;
			die "$sql: ", $connection->errstr // 'no row', "\n" if $connection->state !~ $TRANSIENT;
			undef $connection;
			return 0;
		}
	);
	return $value;
}

sub take_turn {
	my ($number) = @_;
	my $name     = 'lock ' . $number % 2;
	my %turn     = (name => $name, holder => $holder, asked => now());

	my $token = insist(q{SELECT lockfence.acquire(?, ?, '5 minutes', '5 minutes', request_id => ?)},
		$name, $holder, $number);
	@turn{qw(token granted)} = ($token, now());

	$turn{count} = 1 + insist('SELECT count FROM counters WHERE name = ?', $name);
	insist('UPDATE counters SET count = ?, fence_token = ? WHERE name = ? RETURNING 1',
		$turn{count}, $token, $name);
	$turn{renewed} = insist('SELECT lockfence.renew(?, ?)', $name, $token);

	$turn{done} = now();
	insist('SELECT lockfence.release(?, ?)', $name, $token);
	return \%turn;
}

local $SIG{TERM} = sub { $stopping = 1 };
STDOUT->autoflush(1);
my $turns = 0;
print encode_json(take_turn(++$turns)), "\n" while !$stopping;
