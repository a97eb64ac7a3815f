# The manual's Python workers, each with the variants that LibraryWorker asks for.
package PythonWorkers;

use strict;
use warnings;

use Drivers qw(:all);
use Exporter qw(import);
use File::Temp;
use LibraryWorker   qw(check_library_worker);
use Lockfence::Test qw(doc_block);
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(check_python_workers);

my $PAGE   = 'docs/drivers.md';
my %DJANGO = files_of('django');
my $root   = File::Temp->newdir;

my $ONCE = qq{with lockfence.Client() as locks:\n    locks.once("billing", "monday", work)\n};

# One module stands in for the example application, on the table of the other workers.
sub django_source {
	my $job = replaced($DJANGO{'billing/jobs.py'}, 'filter(billed_by="")' => 'all()') =~ s/^from [.].*//gmr;

	return <<~'PYTHON' . $DJANGO{'billing/locks.py'} . $job . "bill()\n";
		import django
		from django.conf import settings
		from django.db import models
		settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}})
		django.setup()
		class Invoice(models.Model):
		    billed_by = models.TextField()
		    class Meta:
		        app_label, db_table = "billing", "invoices"
		PYTHON
}

sub psycopg {
	my $source = doc_block($PAGE, 'python', qr/import psycopg/);

	return (
		hold => $source,
		once => replaced($source,
			'with lockfence.Client() as locks, psycopg.connect() as db, locks.hold("billing") as lock:' =>
			  "db = psycopg.connect()\ndef work(lock):",
			'transaction(db)' => 'transaction(db, complete=True)') . $ONCE);
}

sub django {
	my $source = django_source();

	return (
		hold => $source,
		once => replaced($source,
			'def bill()'                        => 'def work(lock)',
			'locks().hold("billing") as lock, ' => q{},
			'guard(connection)'                 => 'guard(connection, complete=True)',
			"bill()\n"                          => $ONCE),
		outside => replaced($source, ', transaction.atomic()' => q{}));
}

# A session begins a transaction by itself, unless its engine is set to autocommit.
sub sqlalchemy {
	my ($url) = @_;
	my $source = replaced(doc_block($PAGE, 'python', qr/create_engine/), 'postgresql+psycopg://' => $url);

	return (
		hold => $source,
		once => replaced($source,
			'with lockfence.Client() as locks, locks.hold("billing") as lock:' => 'def work(lock):',
			'guard(session)' => 'guard(session, complete=True)') . $ONCE,
		outside => replaced($source, qq{$url"} => qq{$url", isolation_level="AUTOCOMMIT"}));
}

sub sqlalchemy_asyncio {
	my ($url) = @_;
	my $source = replaced(slurp_file('docs/examples/sqlalchemy_asyncio.py'), 'postgresql+psycopg://' => $url);

	return (
		hold => $source,
		once => replaced($source,
			', locks.hold("billing") as lock:' => ":\n      async def work(lock):",
			'guard(session)'                   => 'guard(session, complete=True)',
			"\n\nasyncio.run"                  => qq{      await locks.once("billing", "monday", work)\nasyncio.run}),
		outside => replaced($source, qq{$url"} => qq{$url", isolation_level="AUTOCOMMIT"}));
}

# Takes "python", the "url" and "async_url" of SQLAlchemy's engines, and "pooler".
sub check_python_workers {
	my (%setup) = @_;
	my $server  = start_server();
	my %workers = (
		'psycopg'                 => { psycopg() },
		'Django'                  => { django() },
		'SQLAlchemy'              => { sqlalchemy($setup{url}) },
		'SQLAlchemy with asyncio' => { sqlalchemy_asyncio($setup{async_url}) });

	$server->node->safe_psql('postgres', doc_block($PAGE, 'sql'));
	for my $name (sort keys %workers) {
		my %sources = %{ $workers{$name} };

		check_library_worker($server, $name, pooler => $setup{pooler},
			map { $_ => [ $root, $setup{python}, '-c', $sources{$_} ] } keys %sources);
	}
	return;
}

1;
