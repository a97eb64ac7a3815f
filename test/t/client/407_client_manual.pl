# Every example of the program in the manual.
use strict;
use warnings;

use File::Temp              qw(tempdir);
use Lockfence::Client       qw(:all);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;
use YAML::XS qw(Load);

my $PAGE = 'docs/run.md';
my $dir  = tempdir();
my $node = new_node('main', extension => 0);
sql($node, 'CREATE ROLE app SUPERUSER LOGIN; CREATE DATABASE app');

# The page's service file, with this server as the last of its hosts.
my $hosts = "$dir,$dir," . $node->host;
append_to_file("$dir/services", doc_block($PAGE, 'ini') =~ s/db1,db2,db3/$hosts/r);
local @ENV{qw(PGSERVICEFILE PGPORT PGUSER)} = ("$dir/services", $node->port, 'app');

# The page's directories, under this one.
my ($program) = grep { -x } map { "$_/lockfence" } split /:/, $ENV{PATH};
symlink $program, "$dir/lockfence" or die "symlink: $!\n";
append_to_file("$dir/bill",      "#!/bin/sh\necho billed\n");
append_to_file("$dir/scheduler", "#!/bin/sh\necho leading\nexec sleep 600\n");
append_to_file("$dir/bill.sql", doc_block($PAGE, 'sql'));
chmod 0700, "$dir/bill", "$dir/scheduler";

sub relocated {
	my ($example) = @_;
	return $example =~ s{/usr/local/bin|/opt/app}{$dir}gr;
}

sub without_times {
	my ($text) = @_;
	return $text =~ s/\b\d{4}-\S+Z/TIME/gr =~ s/\d+[.]\ds +/LEFT /gr;
}

sub expected_job {
	my ($name) = @_;
	return sql($node, "SELECT last_run IS NOT NULL, failures, overdue FROM lockfence.jobs WHERE name = '$name'", db => 'app');
}

sub follow_sessions {
	my ($page) = @_;
	local $ENV{PGSERVICE} = 'app';
	session($node, db => 'app')->run_again_if_cancelled(
		'SET client_min_messages = error; DROP EXTENSION IF EXISTS lockfence CASCADE; CREATE EXTENSION lockfence');
	for my $step (map { split /^\$ /m } doc_blocks($page, 'console')) {
		my ($command, $expected) = $step =~ /\A(\N+)\n(.*)/s or next;
		my $shell = Lockfence::Client::shell("exec 2>&1; cd $dir; $command");
		$shell->code;
		is(without_times($shell->out), without_times($expected), $command);
	}
	return;
}

subtest "the sessions of $_" => \&follow_sessions, $_ for 'docs/monitoring.md', $PAGE;

subtest "the README's crontab" => sub {
	my $script = relocated(doc_block('README.md', 'crontab')) =~ s/^(?:[\d*]+ ){5}//mr;
	local @ENV{qw(PATH PGSERVICE)} = ('/usr/bin:/bin', 'app');
	sql($node, doc_block('README.md', 'sql', qr/expect_run/), db => 'app');
	my $cron = Lockfence::Client::shell($script);
	is($cron->code . $cron->out . $cron->err, "0billed\n", "finds the program with cron's PATH");
	is(expected_job('billing'), 't|0|f', 'and is the job that is expected');
};

subtest 'the crontab' => sub {
	my $script = relocated(doc_block($PAGE, 'crontab')) =~ s/^(?=\w+=)/export /gmr =~ s/^(?:[\d*]+ ){5}//mr;
	unlike($script, qr/%/, 'has no character that cron would change');
	sql($node, doc_block('docs/monitoring.md', 'sql', qr/expect_run/), db => 'app');
	my @machines = map { Lockfence::Client::shell($script) } 1 .. 3;
	is(join(q{}, sort map { $_->code . $_->out . $_->err } @machines), "000billed\n", 'bills once, silently');
	my $late = Lockfence::Client::shell($script);
	is($late->code . $late->out . $late->err, 0, 'and not again for a machine that is late');
	is(expected_job('nightly-billing'), 't|0|f', 'it is the job that is expected');
};

subtest 'the CronJob' => sub {
	my ($container) = @{ Load(relocated(slurp_file('docs/examples/cronjob.yaml')))->{spec}{jobTemplate}{spec}{template}{spec}{containers} };
	local @ENV{qw(PGHOST PGDATABASE TZ)} = ($node->host, 'postgres', 'Etc/UTC');
	sql($node, 'CREATE EXTENSION lockfence');
	my @pods = map { start_as_init(@{ $container->{command} }) } 1 .. 2;
	is(join(q{}, sort map { $_->code . $_->out . $_->err } @pods), "00billed\n", 'bills once, though it is started twice');
};

subtest 'the unit' => sub {
	my $unit = relocated(slurp_file('docs/examples/scheduler.service'));
	append_to_file("$dir/scheduler.service", $unit);
	my $verify = Lockfence::Client::shell("systemd-analyze verify $dir/scheduler.service 2>&1");
	is($verify->code, 0, 'systemd accepts it');
	unlike($verify->out, qr/scheduler/, 'without a warning');

	my %setting = $unit =~ /^(\w+)=(.*)$/gm;
	my $start   = sub { Lockfence::Client::shell("exec env $setting{Environment} $setting{ExecStart}") };
	my $leader  = $start->();
	wait_until('one leads', sub { $leader->out });
	my $follower = $start->();
	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 1, db => 'app');
	is($follower->out,                q{},                         'the other queues');
	is($leader->signal('TERM')->code, $setting{SuccessExitStatus}, 'stopping is a success');
	ok(wait_until('the other leads', sub { $follower->out }), 'and hands over');
	$follower->signal('TERM')->code;
};

done_testing();
