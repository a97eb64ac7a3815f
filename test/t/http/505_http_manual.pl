# Runs the examples in docs/http.md, and holds docs/openapi.json against the server.
use strict;
use warnings;

use File::Temp;
use IPC::Run ();
use JSON::Validator;
use List::Util              qw(uniq);
use Lockfence::Serve        qw(make_certificate);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my $PAGE = 'docs/http.md';
my $node = new_node('main');
sql($node, 'CREATE DATABASE app');
sql($node, 'CREATE ROLE app LOGIN');
sql($node, 'CREATE EXTENSION lockfence; GRANT USAGE ON SCHEMA lockfence TO app', db => 'app');
sql($node, doc_block($PAGE, 'sql'), db => 'app');
sql($node, 'CREATE DATABASE old');
sql($node, q{CREATE EXTENSION lockfence VERSION '1.1.0'}, db => 'old');
@ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);

my $directory = File::Temp->newdir;
make_certificate($directory);

sub shell {
	my ($script) = @_;
	IPC::Run::run([ qw(sh -ec), "cd $directory; $script" ], '>&', \my $output);
	return $output =~ s/\n\z//r;
}

# Times left may be lower than the page's by the seconds that have passed, and no more.
sub matches_page {
	my ($output, $expected, $elapsed) = @_;
	my $time_left = qr/(?:"expires_in": |held for )\K(\d+)/;
	my @promised  = $expected =~ /$time_left/g;

	$output =~ s{$time_left}{
		my $promised = shift @promised // 0;
		$1 <= $promised && $1 >= $promised - int $elapsed ? $promised : $1
	}ge;
	return $output;
}

subtest 'the examples' => sub {
	my %server;
	for my $script (doc_blocks($PAGE, 'sh')) {
		if ($script !~ /^lockfence serve/) {
			is(shell($script), q{}, $script =~ s/\n.*//sr);
			next;
		}
		my $server = Lockfence::Serve->start_command(qw(env -C), $directory, 'PGUSER=app', split q{ }, $script);
		$server{ $server->url =~ s/:.*//r } = $server;
	}

	my $start = clock_gettime(CLOCK_MONOTONIC);
	for my $step (map { split /^(?=\$ )/m } doc_blocks($PAGE, 'console')) {
		my ($command, $expected) = $step =~ /\A\$ (\N*\n(?: \N*\n)*)(.*)\n\z/s;
		my $output = shell($command =~ s{(https?)://127\.0\.0\.1:8432}{$server{$1}->url}ger);
		is(matches_page($output, $expected, clock_gettime(CLOCK_MONOTONIC) - $start),
			$expected, $command =~ s/\\?\n.*//sr);
	}

	my ($example) = shell('lockfence serve --help') =~ /^ *(curl .*)/ms;
	like(shell($example =~ s{http://127\.0\.0\.1:8432}{-s @{[ $server{http}->url ]}}r),
		qr/"token": 4/, 'the example in --help');
	$_->stop for values %server;
};

subtest 'the options' => sub {
	my $help    = shell('lockfence serve --help');
	my @options = sort { $a cmp $b } slurp_file('src/cli/serve/options.c') =~ /\{"([a-z][a-z-]+)", \w+_argument/g;

	is_deeply([ uniq sort $help =~ /--([a-z-]+)/g ], \@options, '--help lists them');
};

my $api    = JSON::Validator->new->schema('docs/openapi.json')->schema;
my $paths  = $api->data->{paths};
my $server = Lockfence::Serve->start('app');

sub methods_of {
	my ($path) = @_;
	return map { uc } grep { $_ ne 'parameters' } sort keys %{ $paths->{$path} };
}

subtest 'the description has the routes and problems' => sub {
	is_deeply([ map { "$_" } @{ $api->errors } ], [], 'it is valid OpenAPI');

	my @routes = slurp_file('src/cli/serve/routes.c') =~ /\{"([A-Z]+", "[^"]+)"/g;
	my @described;
	for my $path (sort keys %{$paths}) {
		my $allow = $server->request(PATCH => $path =~ s/\{name\}/x/r)->{headers}{allow};
		is_deeply([ grep { $_ ne 'HEAD' } sort split /, /, $allow ], [ methods_of($path) ], $path);
		push @described, map { qq($_", "$path) } methods_of($path);
	}
	is_deeply([ sort @described ], [ sort @routes ], 'no route is left out');

	my %status = reverse slurp_file('src/cli/serve/answer.c') =~ m{\{(\d+), "(/problems/[^"]+)"}g;
	is_deeply([ sort @{ $api->get('/components/schemas/Problem/properties/type/enum') } ],
		[ sort keys %status ], 'nor a problem');
};

# Sends the description's own example, unless given a body, and checks the answer against it.
sub conforms {
	my ($status, $front, $method, $path, %option) = @_;
	my $operation = $paths->{$path}{ lc $method };
	my $body      = $option{body} // $operation->{requestBody}{content}{'application/json'}{example};
	my $target    = $path =~ s/\{name\}/$option{name} \/\/ 'x'/er . ($method eq 'DELETE' ? '?token=' . ($option{token} // 1) : q{});
	my $answer    = $front->request($method, $target, $body, %{ $option{headers} // {} });
	my $type      = ($answer->{headers}{'content-type'} // q{}) =~ s/;.*//r;
	my @errors    = $api->validate_response(
		[ lc $method, $path, $status ],
		{
			body => sub {
				{ exists => 1, content_type => $type, value => $answer->{json} // $answer->{content} }
			},
			header => sub { my $value = $answer->{headers}{ lc shift }; { exists => defined $value, value => $value } },
		});

	push @errors, 'not described' if !$operation->{responses}{$status};
	return is(join(q{ }, $answer->{status}, @errors), $status, "$method $path: $status");
}

subtest 'the answers are as described' => sub {
	my $lock    = '/v1/locks/{name}';
	my $fresh   = Lockfence::Serve->start('postgres');
	my $cut_off = Lockfence::Serve->start('no_such_database');
	my $guarded = Lockfence::Serve->start('app', '--credentials-file', "$directory/credentials");
	my $old     = Lockfence::Serve->start('old');

	conforms(404, $fresh, GET  => $lock);
	conforms(201, $fresh, POST => $lock, body => { holder => 'a', seconds => 600 });
	conforms(409, $fresh, POST => $lock);
	conforms(200, $fresh, GET  => $_) for sort keys %{$paths};
	conforms(200, $fresh, PUT    => $lock);
	conforms(204, $fresh, DELETE => $lock);
	conforms(409, $fresh, $_     => $lock) for qw(PUT DELETE);
	conforms(201, $fresh, POST => $lock, body => { holder => 'a', seconds => 600, max_holders => 2, grace => 1.5 });
	conforms(200, $fresh, GET => $lock);
	sql($node, q{SELECT lockfence.force_release('x')});
	conforms(409, $fresh, DELETE => $lock, token => 2);
	conforms(400, $fresh, $_ => $lock, name    => '%00') for methods_of($lock);
	conforms(413, $fresh, $_ => $lock, body    => q{ } x 20_000) for qw(POST PUT);
	conforms(415, $fresh, $_ => $lock, headers => { 'Content-Type' => 'text/plain' }) for qw(POST PUT);

	for my $path (sort keys %{$paths}) {
		for my $method (methods_of($path)) {
			conforms($paths->{$path}{ lc $method }{security} ? 200 : 401, $guarded, $method, $path);
			conforms(403, $fresh,   $method, $path, headers => { Origin => 'null' });
			my $needs_database = $path ne '/livez' && $path ne '/metrics';
			conforms($needs_database ? 503 : 200, $cut_off, $method, $path);
			conforms($path eq $lock ? 501 : $needs_database ? 503 : 200, $old, $method, $path);
		}
	}
	$_->stop for $fresh, $cut_off, $guarded, $old;
};

$server->stop;
done_testing();
