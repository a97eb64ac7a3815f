# Builds the extension and the client with PGXS.  docs/contributing.md lists the targets.

PG_CONFIG ?= pg_config
EXTENSION = lockfence
LOCKFENCE_VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" lockfence.control)

# These targets set the machine up themselves, so they must work before PGXS is installed.
STANDALONE = test demo sandbox lint format dist chaos bench \
	test-patroni test-drivers test-sanitize test-package test-upgrade test-pg-upgrade

ifneq (,$(filter-out $(STANDALONE),$(or $(MAKECMDGOALS),all)))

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
PG_CPPFLAGS = -Isrc -DLOCKFENCE_VERSION='"$(LOCKFENCE_VERSION)"'
override with_llvm = no
ifeq ($(shell uname -s),Linux)
SHLIB_LINK = -Wl,--version-script=src/lockfence.map
endif

# The released scripts, and the update to this version.  A fresh install runs them all in turn.
SCRIPT_PARTS := $(sort $(wildcard sql/$(LOCKFENCE_VERSION)/*.sql))
DATA_built = lockfence--1.0.0--$(LOCKFENCE_VERSION).sql
DATA := $(wildcard sql/lockfence--*.sql)

# The client.  PGXS's PROGRAM would share OBJS and the server's headers with the library.
HTTP_PACKAGES = libmicrohttpd jansson
ifndef with_http
with_http := $(shell pkg-config --exists $(HTTP_PACKAGES) 2>/dev/null && echo yes || echo no)
endif
CLIENT_SOURCES := $(wildcard $(patsubst %,src/cli/%/*.c,common db commands run) src/cli/*.c)
CLIENT_CPPFLAGS = $(PG_CPPFLAGS) -I$(includedir) $(filter -D% -U%,$(CPPFLAGS)) -D_GNU_SOURCE
CLIENT_LIBS = -L$(libdir) -lpq -lm
ifeq ($(with_http),yes)
CLIENT_SOURCES += $(wildcard src/cli/serve/*.c)
CLIENT_CPPFLAGS += -DWITH_HTTP
CLIENT_CPPFLAGS += $(shell pkg-config --cflags $(HTTP_PACKAGES) 2>/dev/null)
CLIENT_LIBS += $(shell pkg-config --libs $(HTTP_PACKAGES) 2>/dev/null || echo -lmicrohttpd -ljansson)
else ifneq ($(with_http),no)
$(error with_http must be yes or no)
endif
CLIENT_OBJS := $(sort $(CLIENT_SOURCES:.c=.o))
SCRIPTS_built = lockfence

# What `make installcheck` runs.  Both drivers look for expected/ in the output directory.
REGRESS := $(sort $(basename $(notdir $(filter-out $(DATA),$(wildcard sql/*.sql)))))
REGRESS_OPTS = --load-extension=lockfence --encoding=UTF8 --no-locale
ISOLATION := $(sort $(basename $(notdir $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test --outputdir=. $(REGRESS_OPTS)

PROPERTY_TESTS := $(patsubst %.c,%.test,$(wildcard test/property/*.c))
DEPENDENCY_FILES := $(wildcard src/*.d src/*/*.d src/*/*/*.d test/property/*.d)
EXTRA_CLEAN = .build-flags $(DEPENDENCY_FILES) $(PROPERTY_TESTS) \
	$(wildcard src/cli/*.o src/cli/*/*.o) tmp_check lockfence-*.zip

include $(PGXS)
-include $(DEPENDENCY_FILES)

# Another PostgreSQL, other flags or another set of files rebuilds everything.
.build-flags: export BUILD_FLAGS = $(PG_RELEASE) $(CC) $(CFLAGS) $(CPPFLAGS) $(CLIENT_CPPFLAGS) \
	$(OBJS) $(CLIENT_OBJS)
.build-flags: FORCE
	@printf '%s\n' "$$BUILD_FLAGS" | cmp -s - $@ || printf '%s\n' "$$BUILD_FLAGS" >$@

$(OBJS): %.o: %.c .build-flags
	$(CC) $(CFLAGS) $(CPPFLAGS) -MMD -MP -c -o $@ $<

$(CLIENT_OBJS): %.o: %.c .build-flags
	$(CC) $(CFLAGS) -pthread $(CLIENT_CPPFLAGS) -MMD -MP -c -o $@ $<

lockfence: $(CLIENT_OBJS)
	$(CC) $(CFLAGS) -pthread $^ $(LDFLAGS) $(LDFLAGS_EX) $(CLIENT_LIBS) -o $@

$(DATA_built): $(SCRIPT_PARTS) sql/$(LOCKFENCE_VERSION)
	cat $(SCRIPT_PARTS) >$@

# A property test names the objects it tests on a comment line, " * Links: src/a.o src/b.o".
property-tests: $(PROPERTY_TESTS)
$(PROPERTY_TESTS): %.test: %.c $(OBJS) $(CLIENT_OBJS)
	@rm -f $@
	$(CC) $(CFLAGS) $(CPPFLAGS) -I$(includedir) -MMD -MP $< $(shell sed -n 's/^ \* Links: //p' $<) \
		$(LDFLAGS) -L$(pkglibdir) -L$(libdir) -lpgcommon -lpgport -lm -o $@

print-library-flags:
	@printf '%s\n' $(CFLAGS) $(CPPFLAGS) -I$(includedir)
print-client-flags:
	@printf '%s\n' $(CFLAGS) $(CLIENT_CPPFLAGS)

.PHONY: FORCE property-tests print-library-flags print-client-flags
.DELETE_ON_ERROR:

endif

include test/targets.mk
