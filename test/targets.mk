# The targets that set the machine up themselves and run on a throwaway PostgreSQL.

.PHONY: $(STANDALONE)
$(STANDALONE): export PG_CONFIG := $(PG_CONFIG)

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
	@$(STAGE) $(SUITE)/run $(ARGS)

lint:
	@$(NEED) test/packages/test test/packages/lint
	@test/scripts/lint $(FILES)

format:
	@test/scripts/lint --format $(FILES)
