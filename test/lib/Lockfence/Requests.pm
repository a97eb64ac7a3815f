package Lockfence::Requests;

# Requests for enqueue and withdraw. The holder is also the id, and the lease is an hour.

use strict;
use warnings;

use Exporter qw(import);
use JSON::PP qw(encode_json);

our @EXPORT_OK = qw(request ask_for start_asking withdraw);

# Takes one name or an array of them.
sub request {
	my ($holder, $names, %fields) = @_;
	return { id => $holder, holder => $holder, names => ref $names ? $names : [$names], ttl => 3600, %fields };
}

# The statement's outcome has a part for each request: its token, "place N", "held", "done" or "refused SQLSTATE".
sub start_asking {
	my ($session, $wait, @requests) = @_;

	return $session->start(<<~'SQL', encode_json(\@requests), $wait);
		SELECT string_agg(coalesce(token::text, 'place ' || place, CASE state WHEN 'refused' THEN 'refused ' || sqlstate END, state), ', ')
		FROM lockfence.enqueue($1, $2)
		SQL
}

sub ask_for {
	my ($session, @requests) = @_;
	return start_asking($session, '0', @requests)->finish;
}

# Gives "t" or the token for each request.
sub withdraw {
	my ($session, @requests) = @_;

	return $session->outcome(
		q{SELECT string_agg(CASE WHEN withdrawn THEN 't' ELSE token::text END, ', ') FROM lockfence.withdraw($1)},
		encode_json(\@requests));
}

1;
