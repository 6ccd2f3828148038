#pragma once

#include "base/size.h"
#include "matmul/gemm_kernels.h"

// sums = a @ b, where b's elements have `width` bytes: int8, bfloat16 or float32.
typedef struct {
  const float *a;
  const char *b;
  float *sums;
  size_t rows, depth, columns;
  size_t a_apart, b_apart, sums_apart;  // from row to row as they lie; b's in bytes
  size_t width;
  size_t chunk, chunks;  // unless b is transposed, only this share of the depth is summed
  bool transposed;
} FewRows;

struct compact_kernels {
  // These rows and columns as a contiguous matrix of floats.
  void (*widen)(const Compact *, Span rows, Span columns, float *y);
  void (*multiply_few_rows)(const FewRows *);
  // y = the epilogue of scales * the sum of the chunks. `scales` may be NULL.
  void (*finish_row)(const float *sums, size_t chunks, size_t chunks_apart, const float *scales,
                     const Epilogue *, float *y, size_t columns);
};
