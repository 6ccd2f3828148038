PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
# Runs the C tests of a cross build, for example qemu-aarch64.
EMULATOR ?=

# Without contraction only explicit FMAs fuse, so a loop's body and tail give the same bits. Without
# errno, a square root is one instruction.
C_FLAGS = -std=gnu11 -ffp-contract=off -fno-math-errno -Wall -Wextra -fPIC -pthread \
	-Icsrc -Icsrc/include -O2 $(CFLAGS)

# Each kernels.c is compiled once for each instruction set, and csrc/isa/select.c picks at run time.
# ISAS=portable makes a small library that is quick to build.
ISAS_x86_64 = avx512 avx2
ISAS_aarch64 = neon
ISAS_arm64 = neon  # Apple's name for it
ISAS := portable $(ISAS_$(firstword $(subst -, ,$(shell $(CC) -dumpmachine))))
ISA_FLAGS_avx2 = -mavx2 -mfma
ISA_FLAGS_avx512 = $(ISA_FLAGS_avx2) -mavx512f -mavx512dq -mavx512vl -mavx512bw

SOURCES = $(wildcard csrc/*/*.c)
HEADERS = $(wildcard csrc/*/*.h)
KERNELS = $(filter %kernels.c,$(SOURCES))
OBJECTS = $(foreach isa,$(ISAS),$(KERNELS:%.c=$(BUILD)/%.$(isa).o)) \
	$(patsubst %.c,$(BUILD)/%.o,$(filter-out $(KERNELS),$(SOURCES)))
TEST_OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/c/*.c))
CYTHON = nnacl_py/_core.pyx $(wildcard nnacl_py/*.pxi)
RUN = $(VENV)/bin/python

.PHONY: demo test test-c lib extension bench lint clean always

demo: extension
	$(RUN) -m nnacl_py train

test: test-c extension $(VENV)/has-test
	$(RUN) -m pytest -n auto --maxprocesses 4

test-c: $(BUILD)/c_tests
	$(EMULATOR) $(BUILD)/c_tests

lib: $(BUILD)/libnnacl.a

bench: extension $(VENV)/has-bench
	$(RUN) -m benchmarks $(ARGS)

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	PATH="$(VENV)/bin:$$PATH" cython-lint $(CYTHON)
	$(VENV)/bin/clang-format --dry-run -Werror $(SOURCES) $(HEADERS) $(wildcard tests/c/* examples/*.c benchmarks/*.c)

clean:
	rm -rf $(BUILD) $(VENV) nnacl_py/*.so *.egg-info

extension: $(VENV)/has-extension

# Groups of development tools, from pyproject.toml. pip installs them from 25.1 on.
$(RUN):
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --quiet "pip>=25.1"

$(VENV)/has-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --group $*
	touch $@

$(VENV)/has-extension: $(BUILD)/libnnacl.a $(CYTHON) setup.py $(VENV)/has-build
	$(RUN) -m pip install --quiet --no-build-isolation --editable .
	touch $@

# Rewritten only when it would differ, so that objects follow a change of compiler or flags.
$(BUILD)/command: always
	@mkdir -p $(@D)
	@echo '$(CC) $(C_FLAGS) $(ISAS)' | cmp -s - $@ || echo '$(CC) $(C_FLAGS) $(ISAS)' > $@

$(BUILD)/%.o: %.c $(BUILD)/command
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(ISAS:%=-DHAS_%) -MMD -MP -c $< -o $@

define KERNEL_RULE
$(BUILD)/%.$(1).o: %.c $(BUILD)/command
	@mkdir -p $$(@D)
	$$(CC) $$(C_FLAGS) -DISA=$(1) $(ISA_FLAGS_$(1)) -MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call KERNEL_RULE,$(isa))))

$(BUILD)/libnnacl.a: $(OBJECTS)
	rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/c_tests: $(TEST_OBJECTS) $(BUILD)/libnnacl.a
	$(CC) $(C_FLAGS) $^ $(LDFLAGS) -lm -o $@

-include $(OBJECTS:.o=.d) $(TEST_OBJECTS:.o=.d)
