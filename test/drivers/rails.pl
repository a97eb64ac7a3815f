# The worker in docs/examples/rails works with the query cache on and reads on a standby, and fails
# without each of its cures.
use strict;
use warnings;

use File::Temp;
use PostgreSQL::Test::Cluster;
use Test::More;

use lib 'test/drivers';
use Drivers     qw(:all);
use PlainWorker qw(check_worker check_errors);

my %FILES  = files_of('rails');
my $root   = File::Temp->newdir;
my $server = start_server();

$server->node->safe_psql('postgres', <<~'SQL');
	CREATE ROLE shop LOGIN;
	GRANT USAGE ON SCHEMA lockfence TO shop;
	GRANT CREATE ON SCHEMA public TO shop;
	SET ROLE shop;
	CREATE TABLE invoices (id int PRIMARY KEY, billed_by text);
	INSERT INTO invoices VALUES (1), (2), (3);
	SQL
$server->node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($server->node, 'base', has_streaming => 1);
$standby->start;

# A command that runs the code as Rails runs a job, with one piece of Grant replaced if one is given.
sub job {
	my ($code, @change) = @_;
	my $standby_port = $standby->port;

	write_file("$root/$_", replaced($FILES{$_}, /grant/ ? @change : ())) for keys %FILES;
	write_file("$root/job.rb", <<~"RUBY");
		require "logger"
		require "active_record"
		require "active_support/all"
		shop = { "adapter" => "postgresql", "database" => "postgres", "username" => "shop" }
		replica = shop.merge("port" => $standby_port, "replica" => true)
		ActiveRecord::Base.configurations = { "default_env" => { "primary" => shop, "replica" => replica } }
		ActiveRecord::Base.legacy_connection_handling = false if ActiveRecord::VERSION::MAJOR < 7
		ActiveRecord::Base.connects_to database: { writing: :primary, reading: :replica }
		ActiveRecord::Migration.verbose = false
		Dir["./{app,db}/*/*.rb"].each { |file| require file }
		def elsewhere(sql) = PG.connect.exec(sql)
		ActiveRecord::Base.cache do
		  $code
		end
		RUBY
	return ($root, qw(ruby job.rb));
}

is(outcome(job('FenceInvoices.migrate(:up)')), 'ok', 'the migration runs');
like(outcome(job('Invoice.first.update!(billed_by: "anyone")')),
	qr/^failed.*fencing token/s, 'after which a write needs the lock');
check_worker($server, qr/Grant::Lost/, job('Billing.run'));
check_errors($server, qr/^failed: \N*no funds \(RuntimeError\)/, job(<<~'RUBY'));
	Invoice.after_update do
	  Grant.call(ENV["SWALLOW"]) rescue nil
	  raise ENV["FAIL"] if ENV["FAIL"].present?
	end
	Billing.run
	RUBY

my $renewals = <<~'RUBY';
	Grant.hold("billing", holder: "test") do |grant|
	  print grant.renew
	  elsewhere "SELECT lockfence.force_release('billing')"
	  print " ", grant.renew
	end
	RUBY
my @cached = (
	'execute(ActiveRecord::Base.sanitize_sql(sql)).getvalue(0, 0)',
	'select_value(ActiveRecord::Base.sanitize_sql(sql))');
is(outcome(job($renewals)), 'oktrue false', 'renew says that the lock is lost');
is(outcome(job($renewals, @cached)), 'oktrue true', 'but not through select_value');

my $reads = <<~'RUBY';
	Invoice.where(billed_by: "the last holder").count
	elsewhere "SET session_replication_role = replica; UPDATE invoices SET billed_by = 'the last holder'"
	Grant.hold("billing", holder: "test") { print Invoice.where(billed_by: "the last holder").count }
	RUBY
is(outcome(job($reads)), 'ok3', "a holder reads the last holder's writes");

# Later versions of Active Record empty the cache at each execute.
reset_invoices($server);
like(outcome(job("print ActiveRecord::VERSION::MAJOR, ' '; $reads", '.clear_query_cache', q{})),
	qr/\Aok(?:6 0|[7-9] 3)\z/, 'but not if the cache is kept');

my $in_get_request = 'ActiveRecord::Base.connected_to(role: :reading) { Billing.run }';
reset_invoices($server);
is(outcome(job($in_get_request)), 'ok', 'the worker runs where reads go to a replica');
is($server->run(q{SELECT count(*) FROM invoices WHERE billed_by IS NULL}), 0, 'and leaves nothing unbilled');
like(outcome(job($in_get_request, 'role: :writing', 'role: :reading')),
	qr/^failed.*(?:on a standby|ReadOnlyError)/s, 'but not in the reading role');
like(
	outcome(job(<<~'RUBY')), qr/^failed.*cannot use locks on a standby/s, 'where a lock call passes for a read');
	ActiveRecord::Base.connected_to(role: :reading) { Grant.call("SELECT lockfence.renew('billing', 1)") }
	RUBY

is(outcome(job('FenceInvoices.migrate(:down); Invoice.first.update!(billed_by: "anyone")')),
	'ok', 'the migration can be undone');

done_testing();
