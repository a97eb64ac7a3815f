# The manual's Python workers, on the current Django, SQLAlchemy and psycopg from conda-forge.
use strict;
use warnings;

use Test::More;

use lib 'test/drivers';
use PythonWorkers qw(check_python_workers);

check_python_workers(
	python    => $ENV{LOCKFENCE_PYTHON},
	url       => 'postgresql+psycopg://',
	async_url => 'postgresql+psycopg://',
	pooler    => 1);

done_testing();
