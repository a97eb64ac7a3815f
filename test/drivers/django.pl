# The application in docs/examples/django goes from no lock to a fenced table, and its test suite
# fails without each of its precautions.
use strict;
use warnings;

use File::Temp;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use lib 'test/drivers';
use Drivers qw(:all);

my %FILES  = files_of('django');
my $PYTHON = $ENV{LOCKFENCE_PYTHON};
my $root   = File::Temp->newdir;
my $server = start_server();

sub install {
	my ($file, @change) = @_;
	return write_file("$root/$file", replaced($FILES{$file}, @change));
}

sub manage {
	my ($role, @arguments) = @_;
	return ($root, "PGUSER=$role", $PYTHON, '-B', 'manage.py', @arguments);
}

sub shell {
	my ($role, $code) = @_;
	return manage($role, qw(shell --verbosity 0 --command), "from billing.models import *\n$code");
}

# A command that posts a form to the admin, and prints the status and messages of the next page.
sub posting {
	my ($path, $form) = @_;
	return shell(shop => <<~"PYTHON");
		from django.contrib.auth.models import User
		from django.test import Client
		client = Client(HTTP_HOST="localhost")
		client.force_login(User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)[0])
		page = client.post("/admin/billing/$path", $form, follow=True)
		print(page.status_code, page.content.decode().partition('class="messagelist"')[2].partition("</ul>")[0])
		PYTHON
}

sub post {
	my (@form) = @_;
	return must_run(posting(@form));
}

$server->node->safe_psql('postgres', $FILES{'database.sql'});
my $db      = $server->session(dbname => 'shop');
my $billers = sub { $db->run(q{SELECT string_agg(billed_by, ',' ORDER BY id) FROM billing_invoice}) };
my $unfenced  = sub { $db->run('SELECT statements, last_role, last_application FROM lockfence.unfenced_writes') };
my $old_write = 'Invoice.objects.filter(id=1).update(billed_by="")';

must_run($root, $PYTHON, qw(-m django startproject shop .));
must_run(manage(shop => qw(startapp billing)));
$FILES{'shop/settings.py'} =
  slurp_file("$root/shop/settings.py") . "INSTALLED_APPS += ['billing']\n" . $FILES{'shop/settings.py'};
install($_) for qw(shop/settings.py billing/models.py);
must_run(manage(shop_owner => qw(makemigrations billing)));

subtest 'converting the writers' => sub {
	install('billing/migrations/0002_fence.py');
	must_run(manage(shop_owner => 'migrate'));
	is(outcome(shell(shop => <<~'PYTHON')), 'ok', 'the old code writes after the first migration');
		customer = Customer.objects.create(name="Example")
		for _ in range(3):
		    Invoice.objects.create(customer=customer)
		PYTHON
	like($unfenced->(), qr/^3\|shop\|/, 'and is counted');

	install("billing/$_.py") for qw(locks jobs admin);
	is(outcome(shell(shop => 'from billing.jobs import bill; bill()')), 'ok', 'the new code runs');
	is($billers->(), 'django-worker,django-worker,django-worker', 'and bills');
	like($unfenced->(), qr/^3\|/, 'while the count stands still');

	install('billing/migrations/0003_require_token.py');
	must_run(manage(shop_owner => 'migrate'));
	like(outcome(shell(shop => $old_write)), qr/^failed.*fencing token/s, 'the second migration stops old code');
	is(outcome(shell(shop_owner => $old_write)), 'ok', 'but no data migration');
};

like(outcome(shell(shop => <<~'PYTHON')), qr/^failed.*stale fencing token/s, 'a hold inside atomic cannot commit');
	from billing.jobs import bill, transaction
	with transaction.atomic():
	    bill()
	PYTHON

subtest 'the admin' => sub {
	my @edit  = ('invoice/1/change/', '{"customer": 1, "billed_by": "admin"}');
	my $token = $db->run(q{SELECT lockfence.acquire('billing', 'a worker', '1 hour')});

	like(post(@edit), qr/^200.*Billing is running/s, 'is told when billing runs');
	is($billers->(), ',django-worker,django-worker', 'and changes nothing');
	$db->run(q{SELECT lockfence.release('billing', $1)}, $token);

	# The admin writes its log between the row and the commit.
	my $log = $server->session(dbname => 'shop');
	$log->run($_) for 'BEGIN', 'LOCK django_admin_log IN SHARE MODE';
	my $admin = start(posting(@edit));
	$db->await(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'relation'});
	$db->run(q{SELECT lockfence.force_release('billing')});
	$log->quit;
	like(finish($admin), qr/^ok200(?!.*successfully).*Billing is running/s, 'and when the commit is refused');

	like(post(@edit), qr/^200.*changed successfully/s, 'edits a row');
	post('invoice/', '{"action": "delete_selected", "_selected_action": 2, "post": "yes"}');
	is($billers->(), 'admin,django-worker', 'deletes one from the list');
	post('customer/1/delete/', '{"post": "yes"}');
	is($billers->(), 'NULL', 'and the rest with their customer');
	is($db->run('SELECT count(*) FROM lockfence.locks'), 0, 'leaving the lock free');
};

subtest "the application's tests" => sub {
	my $TESTS = 'billing/tests.py';

	# Runs the tests whose names have the text, with one file changed.
	my $suite = sub {
		my ($text, $file, @change) = @_;

		install($file, @change);
		my $outcome = outcome(manage(shop_owner => qw(test --noinput --failfast -k), $text));
		install($file);
		return $outcome;
	};

	write_file("$root/billing/test_more.py", <<~'PYTHON');
		from lockfence import LockLost
		from django.db import connection, transaction
		from . import tests
		class MoreTests(tests.BillingTests):
		    test_a_write_needs_the_lock = test_billing = None
		    def test_run(self):
		        self.assertTrue(tests.locks().once("nightly", "tonight", print), "the run is remembered")
		    test_run_again = test_run
		    def test_last_check(self):
		        with self.assertRaises(LockLost), tests.locks().hold("billing") as lock:
		            with transaction.atomic():
		                lock.guard(connection)
		                with connection.copy().cursor() as elsewhere:
		                    elsewhere.execute("SELECT lockfence.release('billing', %s)", [lock.token])
		                    elsewhere.db.close()
		            self.fail("no last check")
		PYTHON

	like($suite->('test', $TESTS), qr/^ok.*Ran 5 tests/s, 'pass with no superuser');
	like($suite->('test', 'shop/settings.py', 'shop_template', 'template0'),
		qr/^failed.*schema "lockfence" does not exist/s, 'but not without the template');
	like($suite->('test_billing', $TESTS, 'locks().close()' => 'pass', 'locks.cache_clear()' => 'pass'),
		qr/^failed.*being accessed by other users/s, 'nor if the client stays open');
	like($suite->('test_run', $TESTS, 'forget(name, run)', 'ping()'),
		qr/^failed.*the run is remembered/s, 'or a run outlives its test');
	like($suite->('last_check', $TESTS, '(TransactionTestCase)', '(__import__("django").test.TestCase)'),
		qr/^failed.*AssertionError: no last check/s, 'nor in a TestCase');

	install($TESTS, 'Invoice.objects.create(customer=Customer.objects.create(name="Example"))', q{});
	like($suite->('test_run', 'billing/migrations/0003_require_token.py', q{, exempt => '{shop_owner}'}, q{}),
		qr/^failed.*fencing token.*couldn't be flushed/s, 'and without the exemption the flush is refused');
};

is(outcome(manage(shop_owner => qw(migrate billing 0001 --verbosity 0))), 'ok', 'the migrations can be undone');
is($db->run('SELECT count(*) FROM lockfence.fences'), 0, 'which leaves no fence');

done_testing();
