# Builds the simulator.  `make simulate` runs this from the top of the tree.

PG_CONFIG ?= pg_config
PG_RELEASE := $(word 2,$(shell $(PG_CONFIG) --version))
BUILD = tmp_check/simulator-$(PG_RELEASE)
HERE = test/simulator

# All else in src/lock runs for real.
REPLACED = $(patsubst %,src/lock/%.c, \
	model/history model/journal model/policies model/role_ref model/runs model/store model/tables \
	ipc/bell ipc/receivers ipc/wait_events keeper/linger keeper/retention keeper/vacuum \
	keeper/right_of_way keeper/table_locks \
	backend/expect_run backend/first_at_commit backend/health backend/request_json \
	backend/set_policy backend/update backend/views)
PRODUCT := $(filter-out $(REPLACED),$(wildcard src/lock/*/*.c)) \
	src/common/arguments.c src/common/name_map.c
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(sort $(PRODUCT) $(wildcard $(HERE)/*.c $(HERE)/*/*.c)))
SCRIPTS = $(HERE)/world/variables.ld $(HERE)/standins/inert.ld

# A fortified longjmp refuses to go to another stack.
CFLAGS = -O2 -g -Wall -fno-pie -fno-strict-aliasing -fwrapv -U_FORTIFY_SOURCE $(COPT)
CPPFLAGS := -D_GNU_SOURCE -DUSE_ASSERT_CHECKING -Isrc -I. \
	-isystem $(shell $(PG_CONFIG) --includedir-server) -isystem $(shell $(PG_CONFIG) --includedir)
$(BUILD)/src/%.o: CPPFLAGS += -Dclock_gettime=simulated_clock_gettime -Dkill=simulated_kill

.PHONY: build run FORCE
build: $(BUILD)/simulate
run: build
	@exec $(BUILD)/simulate $(ARGS)

$(BUILD)/simulate: $(OBJECTS) $(BUILD)/commit.o $(SCRIPTS)
	$(CC) $(CFLAGS) -no-pie $(filter %.o,$^) $(SCRIPTS:%=-T %) -L$(shell $(PG_CONFIG) --pkglibdir) \
		-L$(shell $(PG_CONFIG) --libdir) -lpgcommon -lpgport -lm -o $@

# The program names its commit, so that the pieces of a long run can be added up.
# git describe --dirty would write in .git, which a stage may be copying.
CHANGES := $(shell git --no-optional-locks status --porcelain --untracked-files=no 2>/dev/null)
COMMIT := $(shell git rev-parse --short=12 HEAD 2>/dev/null || echo unknown)$(if $(CHANGES),-dirty)
$(BUILD)/commit.c: export DEFINITION = const char built_from[] = "$(COMMIT)";
$(BUILD)/commit.c: FORCE
	@mkdir -p $(@D)
	@echo "$$DEFINITION" | cmp -s - $@ || echo "$$DEFINITION" >$@

$(BUILD)/commit.o: $(BUILD)/commit.c
	$(CC) $(CFLAGS) -c -o $@ $<

$(BUILD)/%.o: %.c $(HERE)/Makefile
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CPPFLAGS) -MMD -MP -c -o $@ $<

-include $(OBJECTS:.o=.d)
