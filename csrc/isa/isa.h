// Each family's kernels.c is compiled once for each instruction set, into a table of functions.
// Kernels never allocate, validate or start threads.
#pragma once

#include <stddef.h>

// From the best down.
#define ISA_NAMES "avx512", "avx2", "neon", "portable"

#define EACH_FAMILY(X) \
  X(activation)        \
  X(arithmetic)        \
  X(attention)         \
  X(bfloat16)          \
  X(compact)           \
  X(copy)              \
  X(depthwise)         \
  X(index)             \
  X(int16)             \
  X(int8)              \
  X(gemm)              \
  X(loss)              \
  X(matmul)            \
  X(norm)              \
  X(optimizer)         \
  X(pooling)           \
  X(random)            \
  X(recurrent)         \
  X(reduce)            \
  X(resize)            \
  X(rows)              \
  X(winograd)

typedef struct {
  const char *name;
  size_t lanes, panel;
#define FAMILY_MEMBER(family) const struct family##_kernels *family;
  EACH_FAMILY(FAMILY_MEMBER)
} Kernels;

// The kernels in use: the best that this CPU runs, up to NNACL_ISA.
const Kernels *nnacl_kernels(void);

// Switches to the best kernels up to `cap`, or the best of all for NULL. Tests walk through the
// instruction sets this way; scratch sizes from before the switch no longer hold.
void nnacl_cap_isa(const char *cap);
