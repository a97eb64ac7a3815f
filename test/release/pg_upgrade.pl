# pg_upgrade to a later PostgreSQL keeps everything, from this lockfence and from each release.
# Run by `make test-pg-upgrade`.
use strict;
use warnings;

use Lockfence::Calls   qw(new_timeline);
use Lockfence::Release qw(install_release releases);
use Lockfence::Test    qw(new_node);
use Lockfence::Upgrade qw(check_application pg_upgrade store_application update_extension);
use Test::More;

# pg_upgrade wants checksums on both sides or neither, and 18 changed the default.
my %alike = (init => { extra => ['--data-checksums'] }, extension => 0);

sub upgrade_from {
	my ($release) = @_;
	my $old = new_node("old_$release", %alike, install_path => $ENV{LOCKFENCE_OTHER_PREFIX});
	my $new = new_node("new_$release", %alike);
	cmp_ok($old->pg_version->major, '<', $new->pg_version->major, 'the major version goes up');

	# pg_upgrade starts again at timeline 1, so upgrade a cluster that has left it.
	new_timeline($old);
	my $stored = store_application($old);
	$_->stop for $old, $new;

	pg_upgrade($old, $new);
	$new->start;
	update_extension($new, 'app');
	check_application($new, 'app', $stored);
	$new->stop;
	return;
}

subtest 'from this version' => \&upgrade_from, 'current';
for my $release (releases()) {
	install_release($release, other => 1);
	subtest "from $release" => \&upgrade_from, $release;
}

done_testing();
