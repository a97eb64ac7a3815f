# The targets that set the machine up themselves and run on a throwaway PostgreSQL.

.PHONY: $(STANDALONE)
$(STANDALONE): export PG_CONFIG := $(PG_CONFIG)
$(filter-out bench deb test-images test-release,$(STANDALONE)): export with_asserts ?= yes

NEED = test/scripts/need-packages test/packages/build
STAGE = exec test/scripts/stage

# Runs in one checkout take turns to build, on the same lock as the stage's.
NODE_LIBRARY = flock Makefile $(MAKE) -s -C clients node-library

test:
	@$(NEED) test/packages/test
	@$(NODE_LIBRARY)
	@$(STAGE) --in-memory test/scripts/run-tests $(TESTS)

sandbox:
	@$(NEED)
	@$(STAGE) --interactive test/scripts/sandbox

demo:
	@$(NEED)
	@$(STAGE) test/demo/run

chaos:
	@$(NEED) test/packages/test
	@$(NODE_LIBRARY)
	@$(STAGE) --with-git test/chaos/run $(ARGS)

bench:
	@$(NEED) test/packages/test test/bench/packages
	@$(NODE_LIBRARY)
	@mkdir -p tmp_check/output
	@$(STAGE) --with-git test/bench/run $(ARGS) 8>>tmp_check/output/bench.md

test-patroni:
	@$(NEED) test/packages/test test/patroni/packages
	@$(STAGE) test/patroni/run $(ARGS)

test-drivers:
	@$(NEED) test/packages/test test/drivers/packages
	@$(NODE_LIBRARY)
	@exec test/scripts/with-python test/scripts/stage test/drivers/run $(ARGS)

simulate:
	@$(NEED)
	@$(MAKE) -s -j$$(nproc) -f test/simulator/Makefile run

simulate-faults:
	@$(NEED)
	@test/simulator/plant $(ARGS)

lint:
	@$(NEED) test/packages/test test/packages/lint
	@test/scripts/lint $(FILES)

format:
	@test/scripts/lint --format $(FILES)

dist:
	@test/scripts/dist

deb:
	@test/scripts/need-packages test/packages/deb
	@test/scripts/deb

clients:
	@test/scripts/need-packages test/packages/clients
	@test/scripts/clients

test-sanitize: export COPT = -fsanitize=address,undefined -fno-sanitize-recover=all
test-sanitize:
	@$(NEED) test/packages/test
	@$(NODE_LIBRARY)
	@$(STAGE) test/scripts/sanitize $(TESTS)

test-package:
	@$(NEED) test/packages/test test/packages/release test/packages/clients
	@$(STAGE) --with-git test/scripts/run-tests \
		$(or $(TESTS),$(addprefix test/release/,package.pl clients.pl throwaway.pl))

test-deb:
	@$(NEED) test/packages/test test/packages/release test/packages/deb
	@$(STAGE) --with-git test/scripts/run-tests test/release/deb.pl

# It needs root and mounts, and downloads a Debian system.  test-deb checks the Dockerfile without those.
test-images:
	@exec test/release/images

# Apart from `make test`, which must also run on builds of PostgreSQL that have no pg_repack.
test-repack:
	@$(NEED) test/packages/test test/packages/repack
	@$(STAGE) test/scripts/run-tests test/release/repack.pl

# These replace the stage's files, so they take turns.
test-upgrade test-pg-upgrade: export override JOBS = 1
test-upgrade test-pg-upgrade: export override CATALOG = fresh
test-upgrade:
	@$(NEED) test/packages/test test/packages/release
	@$(STAGE) --in-memory --with-git test/scripts/run-tests $(or $(TESTS),$(wildcard test/release/upgrade/*.pl))

# Both versions from one source: pg_upgrade may refuse an old server that was released after the
# new one (15.20 has column options that 18.6 does not know).
test-pg-upgrade: export LOCKFENCE_CONDA = yes
test-pg-upgrade:
	@$(NEED) test/packages/test test/packages/release
	@exec test/scripts/with-postgresql $(or $(TO),18) test/scripts/stage --with-git \
		--also $(or $(FROM),15) test/scripts/run-tests test/release/pg_upgrade.pl

# The targets that it calls would take these ARGS for their own.
test-release:
	@exec env -u ARGS -u MAKEFLAGS .ci/run --release $(ARGS)
