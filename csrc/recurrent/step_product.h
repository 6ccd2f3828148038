// The product with the recurrent weights, which a scan repeats at every step. The weights are
// packed once, in blocks that stay in the first-level cache while all of a task's rows pass over
// them.
#pragma once

#include "matmul/gemm.h"

// y = a @ b + bias + addend, where the addend may be y.
typedef struct {
  const Kernels *kernels;
  size_t depth, columns;
  Matrix a, b;
  const float *bias, *addend;
  float *y, *packed;
  size_t y_down;
} StepProduct;

enum { STEP_BLOCK_COLUMNS = 64 };

static inline size_t column_blocks(const StepProduct *product) {
  return divide_up(product->columns, STEP_BLOCK_COLUMNS);
}

static inline size_t step_product_cycles(const StepProduct *product, size_t rows) {
  return size_mul3(rows, product->depth, product->columns) / (2 * product->kernels->lanes);
}

// Sets `packed`, in the call's scratch.
void nnacl_pack_step_weights(Call *call, StepProduct *product);

// The bits of a result do not depend on which rows and blocks of columns are taken with it. The
// `upcoming` memory, a list that an empty entry ends, is fetched meanwhile.
void nnacl_multiply_step(const StepProduct *product, Span rows, Span blocks, const Runs *upcoming);
