# The manual's Python workers, on Debian's Django and SQLAlchemy, with psycopg2 and asyncpg.
use strict;
use warnings;

use Test::More;

use lib 'test/drivers';
use PythonWorkers qw(check_python_workers);

# No pooler here: asyncpg's prepared statements need a newer PgBouncer than Debian's.
check_python_workers(
	python    => '/usr/bin/python3',
	url       => 'postgresql+psycopg2://',
	async_url => 'postgresql+asyncpg://');

done_testing();
