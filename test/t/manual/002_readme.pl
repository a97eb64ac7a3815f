# The README's first example does what it says.
use strict;
use warnings;

use Lockfence::Readme qw(check_first_example);
use Lockfence::Test   qw(new_node);
use Test::More;

check_first_example(new_node('main', extension => 0), 'README.md');

done_testing();
