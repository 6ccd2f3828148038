# The C library's sources and flags. The Makefile and tools/c_build.py both read them, so each line
# is NAME = words, where $(OTHER) stands for an earlier line's words.

SOURCE_FILES = csrc/*/*.c
TEST_FILES = tests/c/*.c

# Without contraction only explicit FMAs fuse, so a loop's body and tail give the same bits. Without
# errno, a square root is one instruction.
COMMON_FLAGS = -std=gnu11 -ffp-contract=off -fno-math-errno -Wall -Wextra -fPIC -pthread -Icsrc -Icsrc/include -O2
LIBRARIES = -lm
LIBRARIES_windows = -ladvapi32

# Each source with this ending is compiled as `portable`, and once more for each instruction set of
# the compiler's CPU. csrc/isa/select.c picks at run time.
KERNEL_ENDING = kernels.c
ISAS_x86_64 = avx512 avx2
ISAS_aarch64 = neon
# Apple's name for it
ISAS_arm64 = neon
# 32-bit Arm, by the names of Debian and zig, Alpine, and Android
ISAS_arm = neon32
ISAS_armv7 = neon32
ISAS_armv7a = neon32
ISA_FLAGS_neon32 = -mfpu=neon-vfpv4
ISA_FLAGS_avx2 = -mavx2 -mfma
ISA_FLAGS_avx512 = $(ISA_FLAGS_avx2) -mavx512f -mavx512dq -mavx512vl -mavx512bw
