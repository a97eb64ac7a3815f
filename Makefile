# Builds the extension and the client with PGXS.  docs/contributing.md lists the targets.

PG_CONFIG ?= pg_config
EXTENSION = lockfence
LOCKFENCE_VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" lockfence.control)
VERSION_CPPFLAGS = -DLOCKFENCE_VERSION='"$(LOCKFENCE_VERSION)"'

# These targets set the machine up themselves, so they must work before PGXS is installed.
STANDALONE = test demo sandbox lint format dist deb clients chaos bench simulate simulate-faults \
	test-patroni test-drivers test-sanitize test-package test-deb test-upgrade test-pg-upgrade \
	test-repack test-images test-release

# These need libpq and nothing of the server.
CLIENT_GOALS = client install-client uninstall-client

ifneq (,$(filter-out $(STANDALONE) $(CLIENT_GOALS),$(or $(MAKECMDGOALS),all)))

# Debian ships PGXS with the client, so it says nothing of the server's headers.
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs))
ifeq (,$(and $(PGXS),$(wildcard $(shell $(PG_CONFIG) --includedir-server)/postgres.h)))
$(error PostgreSQL's development files were not found: install them \
	(postgresql-server-dev-NN on Debian and Ubuntu), or set PG_CONFIG)
endif

PG_RELEASE := $(word 2,$(shell $(PG_CONFIG) --version))
ifeq (,$(filter 15% 16% 17% 18%,$(PG_RELEASE)))
$(error lockfence supports PostgreSQL 15 to 18, but $(PG_CONFIG) belongs to $(PG_RELEASE): \
	set PG_CONFIG to a supported version's pg_config)
endif

# The library.  JIT could inline none of it, so it ships no bitcode and needs no clang.
MODULE_big = lockfence
OBJS := $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/common/*.c src/lock/*/*.c src/fence/*.c)))
PG_CPPFLAGS = -Isrc $(VERSION_CPPFLAGS)
override with_llvm = no
ifeq ($(shell uname -s),Linux)
SHLIB_LINK = -Wl,--version-script=src/lockfence.map
endif

# Every server has what an extension's Asserts need, also one that was built without its own.
ifeq ($(with_asserts),yes)
ASSERT_CPPFLAGS = -DUSE_ASSERT_CHECKING
else ifneq (,$(filter-out no,$(with_asserts)))
$(error with_asserts must be yes or no)
endif

# A fresh install runs one script, joined from sql/schema.  The update shares some of its parts.
PREVIOUS_VERSION = 1.1.0
SCHEMA_SCRIPT = lockfence--$(LOCKFENCE_VERSION).sql
UPDATE_SCRIPT = lockfence--$(PREVIOUS_VERSION)--$(LOCKFENCE_VERSION).sql
SCHEMA_PARTS := $(sort $(wildcard sql/schema/*.sql))
UPDATE_PARTS = sql/update/begin.sql sql/update/tables.sql sql/schema/22_enqueue.sql \
	sql/schema/25_standing_leases.sql sql/schema/47_attempts.sql sql/schema/52_marks.sql \
	sql/schema/62_standby_memory.sql sql/schema/65_health.sql sql/schema/75_metrics.sql \
	sql/schema/80_repack.sql sql/update/rights.sql sql/update/end.sql
DATA_built = $(SCHEMA_SCRIPT) $(UPDATE_SCRIPT)
DATA := $(wildcard sql/lockfence--*.sql)

# The program.  PGXS's PROGRAM would share OBJS and the server's headers with the library.
SCRIPTS_built = lockfence

# What `make installcheck` runs.  Both drivers look for expected/ in the output directory.
REGRESS := $(sort $(basename $(notdir $(filter-out $(DATA),$(wildcard sql/*.sql)))))
REGRESS_OPTS = --load-extension=lockfence --encoding=UTF8 --no-locale
ISOLATION := $(sort $(basename $(notdir $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test --outputdir=. $(REGRESS_OPTS)

PROPERTY_TESTS := $(patsubst %.c,%.test,$(wildcard test/property/*.c))
DEPENDENCY_FILES := $(wildcard $(OBJS:.o=.d) test/property/*.d)
EXTRA_CLEAN = .library-flags .client-flags $(PROPERTY_TESTS) tmp_check lockfence-*.zip *.deb \
	lockfence-*.whl lockfence-*.tgz clients/node/dist clients/node/node_modules \
	$(wildcard src/*.[od] src/*/*.[od] src/*/*/*.[od] test/property/*.d)

include $(PGXS)
include src/cli/client.mk
-include $(DEPENDENCY_FILES)

.library-flags: export BUILD_FLAGS = $(PG_RELEASE) $(CC) $(CFLAGS) $(CPPFLAGS) $(ASSERT_CPPFLAGS) $(OBJS)

$(OBJS): %.o: %.c .library-flags
	$(CC) $(CFLAGS) $(CPPFLAGS) $(ASSERT_CPPFLAGS) -MMD -MP -c -o $@ $<

$(SCHEMA_SCRIPT): $(SCHEMA_PARTS) sql/schema
	cat $(SCHEMA_PARTS) >$@
$(UPDATE_SCRIPT): $(UPDATE_PARTS) Makefile
	cat $(UPDATE_PARTS) >$@

# A property test names the objects it tests on a comment line, " * Links: src/a.o src/b.o".
property-tests: $(PROPERTY_TESTS)
$(PROPERTY_TESTS): %.test: %.c test/lib/failed_assert.c $(OBJS) $(CLIENT_OBJS)
	@rm -f $@
	$(CC) $(CFLAGS) $(CPPFLAGS) $(ASSERT_CPPFLAGS) -I$(includedir) -MMD -MP \
		test/lib/failed_assert.c $< $(shell sed -n 's/^ \* Links: //p' $<) \
		$(LDFLAGS) -L$(pkglibdir) -L$(libdir) -lpgcommon -lpgport -lm -o $@

print-library-flags:
	@printf '%s\n' $(CFLAGS) $(CPPFLAGS) $(ASSERT_CPPFLAGS) -I$(includedir)
print-client-flags:
	@printf '%s\n' $(CFLAGS) $(CLIENT_CPPFLAGS)

.PHONY: property-tests print-library-flags print-client-flags

else ifneq (,$(filter $(CLIENT_GOALS),$(MAKECMDGOALS)))

# What PGXS would have set.
CFLAGS ?= -O2 -g -Wall
includedir := $(shell $(PG_CONFIG) --includedir 2>/dev/null)
libdir := $(shell $(PG_CONFIG) --libdir 2>/dev/null)
ifeq (,$(wildcard $(includedir)/libpq-fe.h))
$(error libpq's development files were not found: install them \
	(libpq-dev on Debian and Ubuntu), or set PG_CONFIG)
endif
include src/cli/client.mk

endif

# Another PostgreSQL, other flags or another set of files rebuilds everything.
.library-flags .client-flags: FORCE
	@printf '%s\n' "$$BUILD_FLAGS" | cmp -s - $@ || printf '%s\n' "$$BUILD_FLAGS" >$@

.PHONY: FORCE
.DELETE_ON_ERROR:

include test/targets.mk
