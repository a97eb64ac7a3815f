# The targets that set the machine up themselves and run on a throwaway PostgreSQL.

.PHONY: $(STANDALONE)
$(STANDALONE): export PG_CONFIG := $(PG_CONFIG)
$(filter-out bench,$(STANDALONE)): export with_asserts ?= yes

NEED = test/scripts/need-packages test/packages/build
STAGE = exec test/scripts/stage

test:
	@$(NEED) test/packages/test
	@$(STAGE) test/scripts/run-tests $(TESTS)

sandbox:
	@$(NEED)
	@$(STAGE) --interactive test/scripts/sandbox

demo:
	@$(NEED)
	@$(STAGE) test/demo/run

chaos bench test-patroni test-drivers: SUITE = test/$(@:test-%=%)
chaos bench test-patroni test-drivers:
	@$(NEED) test/packages/test $(wildcard $(SUITE)/packages)
	@$(STAGE) $(if $(filter chaos,$@),--with-git) $(SUITE)/run $(ARGS)

lint:
	@$(NEED) test/packages/test test/packages/lint
	@test/scripts/lint $(FILES)

format:
	@test/scripts/lint --format $(FILES)

dist:
	@test/scripts/dist

test-sanitize: export COPT = -fsanitize=address,undefined -fno-sanitize-recover=all
test-sanitize:
	@$(NEED) test/packages/test
	@$(STAGE) test/scripts/sanitize $(TESTS)

test-package: RELEASE_TESTS = test/release/package.pl test/release/throwaway.pl
test-upgrade: RELEASE_TESTS = test/release/upgrade.pl
test-upgrade: export LOCKFENCE_UPGRADE_FROM = $(FROM)
test-package test-upgrade:
	@$(NEED) test/packages/test test/packages/release
	@$(STAGE) --with-git test/scripts/run-tests $(RELEASE_TESTS)

# Both versions from one source: pg_upgrade may refuse an old server that was released after the
# new one (15.20 has column options that 18.6 does not know).
test-pg-upgrade: export LOCKFENCE_CONDA = yes
test-pg-upgrade:
	@$(NEED) test/packages/test
	@exec test/scripts/with-postgresql $(or $(TO),18) test/scripts/stage --also $(or $(FROM),15) \
		test/scripts/run-tests test/release/pg_upgrade.pl
