PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
CFLAGS ?= -O2
# Runs the C tests of a cross build, for example qemu-aarch64.
EMULATOR ?=

# setup.py has the same three flags, and says why.
KERNEL_FLAGS = -std=gnu11 -ffp-contract=off -fno-math-errno
C_FLAGS = $(KERNEL_FLAGS) -Wall -Wextra -fPIC -pthread -Icsrc -Icsrc/include $(CFLAGS)
SOURCES = $(wildcard csrc/*/*.c csrc/*/*/*.c)
HEADERS = $(wildcard csrc/*/*.h csrc/*/*/*.h)
OBJECTS = $(SOURCES:%.c=$(BUILD)/%.o)
C_TESTS = $(wildcard tests/c/*.c)
RUN = $(VENV)/bin/python

.PHONY: demo test test-c lib extension bench lint clean

demo: extension
	$(RUN) -m nnacl_py train

test: test-c extension $(VENV)/has-test
	$(RUN) -m pytest

test-c: $(BUILD)/c_tests
	$(EMULATOR) $(BUILD)/c_tests

lib: $(BUILD)/libnnacl.a

bench: extension $(VENV)/has-bench
	$(RUN) -m benchmarks $(ARGS)

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	PATH="$(VENV)/bin:$$PATH" cython-lint nnacl_py/_core.pyx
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

$(VENV)/has-extension: $(SOURCES) $(HEADERS) nnacl_py/_core.pyx setup.py $(VENV)/has-build
	$(RUN) -m pip install --quiet --no-build-isolation --editable .
	touch $@

$(BUILD)/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -c $< -o $@

$(BUILD)/libnnacl.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/c_tests: $(C_TESTS) $(wildcard tests/c/*.h) $(BUILD)/libnnacl.a
	$(CC) $(C_FLAGS) $(C_TESTS) $(BUILD)/libnnacl.a $(LDFLAGS) -lm -o $@
