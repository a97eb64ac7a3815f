# What each release stored comes through a dump and through pg_upgrade.
use strict;
use warnings;

use Lockfence::Release qw(install_release output_of releases);
use Lockfence::Test    qw(new_node sql);
use Lockfence::Upgrade qw(check_application pg_upgrade store_application update_extension versions $VERSION_NOW);
use PostgreSQL::Test::Utils;
use Test::More;

my $directory = PostgreSQL::Test::Utils::tempdir();

sub restore {
	my ($node, $dump, $database) = @_;

	sql($node, "CREATE DATABASE $database");
	command_ok([ qw(pg_restore --exit-on-error --dbname), $node->connstr($database), "$directory/$dump" ], 'pg_restore succeeds');
	return;
}

sub dump_app {
	my ($node, $dump) = @_;
	return output_of(qw(pg_dump --no-sync --format=custom), "--file=$directory/$dump", $node->connstr('app'));
}

for my $release (releases()) {
	install_release($release);
	my $old    = new_node("old_$release", extension => 0);
	my $stored = store_application($old);
	dump_app($old, 'old');
	$old->stop;
	install_release('current');

	my $new = new_node("new_$release", extension => 0);
	subtest "pg_upgrade from $release" => sub {
		$new->stop;
		pg_upgrade($old, $new);
		$new->start;
		is(versions($new, 'app'), "$VERSION_NOW $release", 'it leaves the catalog as it was');
		update_extension($new, 'app');
		dump_app($new, 'updated');
		check_application($new, 'app', $stored);
	};

	subtest "a dump of $release" => sub {
		restore($new, 'old', 'restored');
		is(versions($new, 'restored'), "$VERSION_NOW $VERSION_NOW", 'it gives a new catalog');
		check_application($new, 'restored', $stored);
	};

	subtest "a dump after the update from $release" => sub {
		restore($new, 'updated', 'restored_again');
		check_application($new, 'restored_again', $stored);
	};
	$new->stop;
}

done_testing();
