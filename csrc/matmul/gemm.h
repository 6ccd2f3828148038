// Batched products of strided matrices.
#pragma once

#include "base/call.h"
#include "base/strided.h"
#include "matmul/formats.h"

// y = a @ b for each step of `batch`, which has the strides of a and then of b. Each matrix has a
// stride of 1, and y is contiguous. No size but the depth is 0.
typedef struct {
  Walk batch;
  size_t items, rows, depth, columns;
  Matrix a, b;
  const float *packed_b;     // if not NULL, b again, as nnacl_pack_block lays out floats
  const float *quantised_b;  // or as nnacl_quantise_b does, for this precision
  // For an a whose rows each sum to zero, narrow formats can take a typical value off each column
  // of b. Rounding spoils those sums, and what b's rows have in common would magnify that.
  bool centres_b;
  const float *b_centres;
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

void nnacl_gemm(Call *call, const Gemm *product);

// Packs all of b as a product in integers would, and gives the words that this takes: 0 where the
// product would run in floats. Without `quantised`, it only counts them.
size_t nnacl_quantise_b(Call *call, Precision, Matrix b, size_t depth, size_t columns,
                        float *quantised);

static inline size_t quantised_length(Precision precision, size_t depth, size_t columns) {
  Call call = nnacl_planning_call();
  return nnacl_quantise_b(&call, precision, (Matrix){0}, depth, columns, NULL);
}

// Has a product read its b from packed panels of `depth` rows, from their row `first_row` on.
void nnacl_point_at_panels(const Kernels *kernels, const float *packed, size_t first_row,
                           size_t depth, BlockProduct *product);

// Writes the columns of these steps of b as rows `first_row` onwards of panels `depth` rows long.
void nnacl_pack_block(const Kernels *kernels, Matrix b, Span steps, Span columns, size_t first_row,
                      size_t depth, float *packed);
