# The lockfence program.  Expects the compiler's variables, and libpq's includedir and libdir.

HTTP_PACKAGES = libmicrohttpd jansson
ifndef with_http
with_http := $(shell pkg-config --exists $(HTTP_PACKAGES) 2>/dev/null && echo yes || echo no)
endif

CLIENT_SOURCES := $(wildcard $(patsubst %,src/cli/%/*.c,common db commands run) src/cli/*.c)
CLIENT_CPPFLAGS = -Isrc -I$(includedir) -D_GNU_SOURCE $(VERSION_CPPFLAGS) \
	$(filter -D% -U%,$(filter-out $(VERSION_CPPFLAGS),$(CPPFLAGS)))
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
-include $(wildcard $(CLIENT_OBJS:.o=.d))

.client-flags: export BUILD_FLAGS = $(CC) $(CFLAGS) $(CLIENT_CPPFLAGS) $(CLIENT_OBJS)

$(CLIENT_OBJS): %.o: %.c .client-flags
	$(CC) $(CFLAGS) -pthread $(CLIENT_CPPFLAGS) -MMD -MP -c -o $@ $<

lockfence: $(CLIENT_OBJS)
	$(CC) $(CFLAGS) -pthread $^ $(LDFLAGS) $(LDFLAGS_EX) $(CLIENT_LIBS) -o $@

client: lockfence

# For machines that have no PostgreSQL directories to put it in.
PREFIX ?= /usr/local
PROGRAM_FILE = $(DESTDIR)$(PREFIX)/bin/lockfence
MAN_FILE = $(DESTDIR)$(PREFIX)/share/man/man1/lockfence.1
COMPLETION_FILE = $(DESTDIR)$(PREFIX)/share/bash-completion/completions/lockfence
UNIT_FILE = $(DESTDIR)$(PREFIX)/lib/systemd/system/lockfence-serve.service

install-client: lockfence
	install -D -m 755 lockfence '$(PROGRAM_FILE)'
	install -D -m 644 src/cli/share/lockfence.1 '$(MAN_FILE)'
	install -D -m 644 src/cli/share/completions/lockfence '$(COMPLETION_FILE)'
ifeq ($(with_http),yes)
	install -D -m 644 src/cli/share/lockfence-serve.service '$(UNIT_FILE)'
endif

uninstall-client:
	rm -f '$(PROGRAM_FILE)' '$(MAN_FILE)' '$(COMPLETION_FILE)' '$(UNIT_FILE)'

.PHONY: $(CLIENT_GOALS)
