# serve as a pod runs it: options from variables, and files that are replaced with no signal.
use strict;
use warnings;

use File::Temp;
use IPC::Run                ();
use Lockfence::Serve        qw(make_certificate outcome parse_answer write_private);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use YAML::XS qw(Load);

my $node      = new_node('main');
my $database  = $node->connstr('postgres');
my $directory = File::Temp->newdir;
my %secret    = map { $_ => "sesame-$_-0123456789" } qw(first second third fourth);
sql($node, 'CREATE ROLE billing; GRANT USAGE ON SCHEMA lockfence TO billing');

sub start_with {
	my ($variables, @options) = @_;
	local @ENV{ keys %{$variables} } = values %{$variables};
	return Lockfence::Serve->start_command(qw(lockfence serve), @options);
}

# Does something to the files, and returns what the server logs up to the pattern.
sub log_after {
	my ($server, $pattern, $change) = @_;
	my $before = length $server->output;

	$change->();
	return wait_until("the server logs $pattern", sub { my $news = substr $server->output, $before; $news =~ $pattern && $news });
}

subtest 'variables' => sub {
	my %variable = (
		LOCKFENCE_DBNAME           => $database,
		LOCKFENCE_SECRET_FILE      => write_private("$directory/secret", $secret{first}) . "\r\n",
		LOCKFENCE_BEHIND_TLS_PROXY => 'True',
		LOCKFENCE_ACCESS_LOG       => q{-},
		LOCKFENCE_TIMEOUT          => ' 90s ',
		LOCKFENCE_NO_AUTH          => 'false',
		LOCKFENCE_TLS_CERT         => q{},
		LOCKFENCE_POOL             => 'overridden',
		LOCKFENCE_HELP             => 'true',
		LOCKFENCE_PORT             => 'tcp://127.0.0.1:8432');
	my $server = start_with(\%variable, qw(--pool 2));

	is(outcome($server->acquire('x')),                              '401 unauthorized', 'they name the secret');
	is(outcome($server->with_secret($secret{first})->acquire('x')), '201',              'and the database');
	$server->stop;
	like($server->output, qr/"status": 201/, 'and the access log');

	for my $yes (qw(1 yes ON), "true\n") {
		my $open = start_with({ LOCKFENCE_NO_AUTH => $yes }, '-d', $database);
		is($open->stop, 0, 'a switch is on as ' . $yes =~ s/\n/ and a line break/r);
	}
	my @faults = (
		[ LOCKFENCE_NO_AUTH        => '0',     'serve needs --secret-file' ],
		[ LOCKFENCE_NO_AUTH        => q{},     'serve needs --secret-file' ],
		[ LOCKFENCE_NO_AUTH        => 'never', 'LOCKFENCE_NO_AUTH must be true or false' ],
		[ LOCKFENCE_POOL           => '1',     'LOCKFENCE_POOL must be a number' ],
		[ LOCKFENCE_CLIENT_TIMEOUT => 'soon',  'invalid LOCKFENCE_CLIENT_TIMEOUT' ],
		[ LOCKFENCE_TLS_KEY        => 'key',   'together' ],
		[ LOCKFENCE_NO_AUTH        => 'true',  'cannot be given with', '--secret-file', "$directory/secret" ]);
	for my $fault (@faults) {
		my ($name, $value, $message, @options) = @{$fault};
		local $ENV{$name} = $value;
		like(Lockfence::Serve->refusal($database, @options), qr/^64 .*\Q$message/, "$name=$value");
	}

	local @ENV{qw(LOCKFENCE_LISTEN LOCKFENCE_NO_AUTH)} = qw(0.0.0.0:0 true);
	IPC::Run::run([qw(lockfence serve -d no=such)], '>&', \my $output);
	like($output, qr/not a loopback address/, 'they open no more than the options do');
};

subtest 'a secret that is replaced' => sub {
	my $file     = write_private("$directory/secret", $secret{first});
	my $server   = Lockfence::Serve->start($database, '--secret-file', $file);
	my $accepted = sub { join q{ }, grep { $server->with_secret($secret{$_})->inspect('y')->{status} != 401 } sort keys %secret };
	my $failed   = sub { $server->with_secret($secret{ $accepted->() })->metrics->{lockfence_serve_reload_failed} };

	log_after($server, qr/1 in force/, sub { rename write_private("$file.new", $secret{second}), $file });
	is($accepted->(), 'second', 'by a rename');
	log_after($server, qr/1 in force/, sub { my @times = (stat $file)[ 8, 9 ]; utime @times, write_private($file, $secret{fourth}) });
	is($accepted->(), 'fourth', 'in place, with the same size and date');

	like(log_after($server, qr/old ones stay/, sub { write_private($file, q{}) }), qr/is empty/,     'an empty file is named');
	like(log_after($server, qr/old ones stay/, sub { unlink $file }),              qr/No such file/, 'so is a missing one');
	is($accepted->() . $failed->(), 'fourth1', 'they change nothing, and a metric tells');
	log_after($server, qr/1 in force/, sub { write_private($file, $secret{third}) });
	is($accepted->(), 'third', 'a good one follows');
	ok(wait_until('the metric falls', sub { !$failed->() }), 'and clears the metric');
	$server->stop;
	is(scalar(() = $server->output =~ /reloaded the secrets/g), 3, 'each change is read once');
};

subtest 'a short secret' => sub {
	my $file    = write_private("$directory/secret", $secret{first});
	my $server  = Lockfence::Serve->start($database, '--secret-file', $file);
	my $status  = sub { join q{ }, map { $server->with_secret($_)->inspect('y')->{status} } 'ses', $secret{first} };
	my $replace = sub { rename write_private("$file.new", 'ses'), $file };

	like(log_after($server, qr/in force/, $replace), qr/SIGHUP.*old ones stay/s, 'may be the start of one, and is refused');
	is($status->(), '401 404', 'so it opens nothing');
	log_after($server, qr/1 in force/, sub { kill 'HUP', $server->pid });
	is($status->(), '404 401', 'until SIGHUP asks for it');
	like(log_after($server, qr/in force/, $replace), qr/1 in force/, 'from then on it is no fault');
	$server->stop;
};

# As the kubelet updates a volume: each file is a link through "..data", and only that link is replaced.
my $volume  = "$directory/volume";
my $version = 0;

sub publish {
	my ($secret, $edit) = @_;
	my $files = "$volume/.." . ++$version;

	mkdir $_ for $volume, $files;
	make_certificate($files);
	write_private("$files/credentials", "billing $secret\n");
	$edit->($files) if $edit;
	symlink $files, "$volume/..new" and rename "$volume/..new", "$volume/..data" or BAIL_OUT("publish: $!");
	symlink "..data/$_", "$volume/$_" for qw(credentials cert.pem key.pem);
	return "$files/cert.pem";
}

subtest "the manual's pod" => sub {
	my ($container) = @{ Load(slurp_file('docs/examples/pod.yaml'))->{containers} };
	my $mount       = $container->{volumeMounts}[0]{mountPath};
	my $first       = publish($secret{first});
	my $server      = start_with({ map { $_->{name} => $_->{value} =~ s/^\Q$mount/$volume/r } @{ $container->{env} } },
		'-d', $database, qw(--timeout 90s));
	my $curl = sub {
		my ($certificate, $secret, $path, @more) = @_;
		return [ qw(curl -si --cacert), $certificate, $server->url . $path, -H => "Authorization: Bearer $secret", @more ];
	};
	my $ask = sub { IPC::Run::run($curl->(@_), '>', \my $output); parse_answer($output) };

	is(outcome($ask->($first, 'none', $container->{$_}{httpGet}{path})), '200', $_) for qw(livenessProbe readinessProbe);

	my $token  = sql($node, q{SELECT lockfence.acquire('z', 'psql', '1 hour')});
	my @wait   = (-H => 'Content-Type: application/json', -d => '{"holder": "b", "seconds": 600, "wait": 600}');
	my $waiter = IPC::Run::start($curl->($first, $secret{first}, '/v1/locks/z', @wait), '>', \my $granted);
	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 1);

	my $renewed;
	log_after($server, qr/(?=.*1 in force).*reloaded the certificate/s, sub { $renewed = publish($secret{second}) });
	is(outcome($ask->($renewed, $secret{second}, '/v1/locks/z')), '200',              'a new certificate and secret are in force');
	is(outcome($ask->($renewed, $secret{first},  '/v1/locks/z')), '401 unauthorized', 'the old secret is not');
	is(outcome($ask->($first,   $secret{second}, '/livez')),      '0',                'nor the old certificate');

	my $mismatch = sub { write_private("$_[0]/cert.pem", slurp_file($first)) };
	like(log_after($server, qr/old one stays/, sub { publish($secret{second}, $mismatch) }), qr/the certificate's/, 'a foreign key is refused');
	like($ask->($renewed, $secret{second}, '/metrics')->{content}, qr/^lockfence_serve_reload_failed 1$/m, 'and the server carries on');

	sql($node, "SELECT lockfence.release('z', $token)");
	$waiter->finish;
	is(outcome(parse_answer($granted)), '201', 'a waiter outlasts it all');

	my $listeners = sub {
		my ($inode) = slurp_file('/proc/net/tcp') =~ /:@{[ sprintf '%04X', $server->port ]} 0+:0+ 0A(?: +\S+){5} +(\d+)/;
		return scalar grep { (readlink // q{}) eq "socket:[$inode]" } glob '/proc/' . $server->pid . '/fd/*';
	};
	ok(wait_until('the old daemon has gone', sub { $listeners->() == 2 }), 'then nothing is left of the other certificates');
	is($server->stop, 0, 'the server exits cleanly');
};

done_testing();
