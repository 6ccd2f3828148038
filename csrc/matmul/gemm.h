// Batched products of strided matrices.
#pragma once

#include "base/call.h"
#include "base/strided.h"
#include "matmul/gemm_kernels.h"

// y = a @ b for each step of `batch`, which has the strides of a and then of b. Each matrix has a
// stride of 1, and y is contiguous. No size but the depth is 0.
typedef struct {
  Walk batch;
  size_t items, rows, depth, columns;
  Matrix a, b;
  bool b_is_packed;  // whole, by nnacl_pack_block
  Epilogue epilogue;
  float *y;
  Precision precision;
  Compact compact_b;  // if it has elements, it stands for b in all steps
  bool compact_is_transposed;
} Gemm;

// The same on every instruction set, since it allows for the widest vectors.
static inline size_t packed_length(size_t depth, size_t columns) {
  return size_mul(depth, round_up(columns, 16));
}

// Whether these kernels and this CPU can multiply in that way.
bool nnacl_has_precision(const Kernels *kernels, Precision precision);

// The faster of the two ways to multiply bfloat16 values.
Precision nnacl_bfloat16_precision(void);

void nnacl_gemm(Call *call, const Gemm *product);

// Writes the columns of these steps of b as rows `first_row` onwards of panels `depth` rows long.
void nnacl_pack_block(const Kernels *kernels, Matrix b, Span steps, Span columns, size_t first_row,
                      size_t depth, float *packed);
