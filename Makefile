PYTHON ?= python3
export VENV ?= .venv
BUILD ?= build
# Runs the C tests of a cross build, for example qemu-aarch64.
EMULATOR ?=
PREFIX ?= /usr/local

include library.mk
MACHINE := $(shell $(CC) -dumpmachine)
C_FLAGS = $(COMMON_FLAGS) $(CFLAGS)
# ISAS=portable makes a small library that is quick to build.
ISAS := portable $(ISAS_$(firstword $(subst -, ,$(MACHINE))))

SOURCES = $(wildcard $(SOURCE_FILES))
HEADERS = $(wildcard csrc/*/*.h)
KERNELS = $(filter %$(KERNEL_ENDING),$(SOURCES))
OBJECTS = $(foreach isa,$(ISAS),$(KERNELS:%.c=$(BUILD)/%.$(isa).o)) \
	$(patsubst %.c,$(BUILD)/%.o,$(filter-out $(KERNELS),$(SOURCES)))
TEST_OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard $(TEST_FILES)))
CYTHON = nnacl_py/_core.pyx $(wildcard nnacl_py/*.pxi)
RUN = $(VENV)/bin/python

# The installed libraries hide every name that the header lacks.
PUBLIC = $(BUILD)/public
PUBLIC_OBJECTS = $(PUBLIC)/nnacl.o
VERSION = $(shell cut -d '"' -f 2 nnacl_py/_base/version.py)
INSTALL_SHARED = install -m 644 $(PUBLIC)/$(SHARED) "$(DESTDIR)$(PREFIX)/lib" && \
	ln -sf $(SHARED) "$(DESTDIR)$(PREFIX)/lib/$(subst .0,,$(SHARED))"
WINDOWS = $(findstring windows,$(MACHINE))$(findstring mingw,$(MACHINE))
ifneq ($(WINDOWS),)
LIBRARIES = $(LIBRARIES_windows)
# Its linker cannot join objects, so only the DLL hides the other names, which all start with nnacl_.
PUBLIC_OBJECTS = $(OBJECTS)
SHARED = nnacl.dll
SHARED_FLAGS = $(PUBLIC)/names.def -Wl,--out-implib,$(PUBLIC)/libnnacl.dll.a
INSTALL_SHARED = install -D $(PUBLIC)/$(SHARED) "$(DESTDIR)$(PREFIX)/bin/$(SHARED)" && \
	install -m 644 $(PUBLIC)/libnnacl.dll.a "$(DESTDIR)$(PREFIX)/lib"
else ifneq ($(findstring darwin,$(MACHINE)),)
SHARED = libnnacl.0.dylib
SHARED_FLAGS = -Wl,-install_name,$(abspath $(PREFIX))/lib/$(SHARED)
HIDE_OTHERS = sed 's/^/_/' $(PUBLIC)/names > $(PUBLIC)/symbols && nmedit -s $(PUBLIC)/symbols
else
SHARED = libnnacl.so.0
# The pool's threads outlive a dlclose. The library calls its own functions, even in a process that
# has another copy of them.
SHARED_FLAGS = -Wl,-soname,$(SHARED) -Wl,-z,nodelete -Wl,-Bsymbolic
HIDE_OTHERS = $(shell $(CC) -print-prog-name=objcopy) --keep-global-symbols=$(PUBLIC)/names
endif

.PHONY: demo test test-c lib install extension bench lint clean always

demo test:
	$(PYTHON) -m tools.$@

test-c: $(BUILD)/c_tests
	$(EMULATOR) $(BUILD)/c_tests

lib: $(BUILD)/libnnacl.a

install: $(PUBLIC)/libnnacl.a $(PUBLIC)/$(SHARED)
	install -d "$(DESTDIR)$(PREFIX)/include" "$(DESTDIR)$(PREFIX)/lib/pkgconfig"
	install -m 644 csrc/include/nnacl.h "$(DESTDIR)$(PREFIX)/include"
	install -m 644 $< "$(DESTDIR)$(PREFIX)/lib"
	$(INSTALL_SHARED)
	printf '%s\n' 'prefix=$(abspath $(PREFIX))' 'Name: nnacl' 'Version: $(VERSION)' \
		'Description: Neural-network training on CPUs' 'Cflags: -I$${prefix}/include' \
		'Libs: -L$${prefix}/lib -lnnacl' 'Libs.private: $(LIBRARIES) -pthread' \
		> "$(DESTDIR)$(PREFIX)/lib/pkgconfig/nnacl.pc"

bench:
	$(PYTHON) -m tools.environment extension bench
	$(RUN) -m benchmarks $(ARGS)

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff check --preview --select unspecified-encoding nnacl_py examples tools
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	$(RUN) .ci/check_c_floors.py
	PATH="$(VENV)/bin:$$PATH" cython-lint $(CYTHON)
	$(VENV)/bin/clang-format --dry-run -Werror $(SOURCES) $(HEADERS) $(wildcard tests/c/* examples/*.c examples/c/*.c benchmarks/*.c)

clean:
	rm -rf $(BUILD) $(VENV) nnacl_py/*.so nnacl_py/*.pyd *.egg-info

extension:
	$(PYTHON) -m tools.environment extension

# A group of development tools, from pyproject.toml.
$(VENV)/has-%: pyproject.toml
	$(PYTHON) -m tools.environment $*

# Rewritten only when it would differ, so that objects follow a change of compiler or flags.
$(BUILD)/command: always
	@mkdir -p $(@D)
	@line='$(strip $(CC) $(C_FLAGS) $(ISAS))'; [ "$$line" = "$$(cat $@ 2>/dev/null)" ] || echo "$$line" > $@

$(BUILD)/%.o: %.c library.mk $(BUILD)/command
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(ISAS:%=-DHAS_%) -MMD -MP -c $< -o $@

define KERNEL_RULE
$(BUILD)/%.$(1).o: %.c library.mk $(BUILD)/command
	@mkdir -p $$(@D)
	$$(CC) $$(C_FLAGS) -DISA=$(1) $(ISA_FLAGS_$(1)) -MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call KERNEL_RULE,$(isa))))

$(BUILD)/libnnacl.a: $(OBJECTS)
	rm -f $@
	$(AR) qcs $@ $^

$(PUBLIC)/libnnacl.a: $(OBJECTS) csrc/include/nnacl.h
	@mkdir -p $(@D)
	sed -nE 's/^[a-z][^(]*[ *]([A-Za-z0-9_]+)\(.*/\1/p' csrc/include/nnacl.h > $(PUBLIC)/names
ifneq ($(WINDOWS),)
	{ echo LIBRARY $(SHARED) EXPORTS; cat $(PUBLIC)/names; } > $(PUBLIC)/names.def
else
	$(CC) -r -nostdlib $(OBJECTS) -o $(PUBLIC)/nnacl.o
	$(HIDE_OTHERS) $(PUBLIC)/nnacl.o
endif
	rm -f $@
	$(AR) qcs $@ $(PUBLIC_OBJECTS)

$(PUBLIC)/$(SHARED): $(PUBLIC)/libnnacl.a
	$(CC) $(C_FLAGS) -shared $(SHARED_FLAGS) $(PUBLIC_OBJECTS) $(LDFLAGS) $(LIBRARIES) -o $@

$(BUILD)/c_tests: $(TEST_OBJECTS) $(BUILD)/libnnacl.a
	$(CC) $(C_FLAGS) $^ $(LDFLAGS) $(LIBRARIES) -o $@

-include $(OBJECTS:.o=.d) $(TEST_OBJECTS:.o=.d)
