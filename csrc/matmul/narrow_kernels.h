// Between floats and narrower numbers.
#pragma once

#include "base/size.h"
#include "matmul/gemm_kernels.h"

struct narrow_kernels {
  // These rows and columns as a contiguous matrix of floats.
  void (*widen)(const Compact *, Span rows, Span columns, float *y);
  // Rounds b to bfloat16, into y, which may be b. The rows of both are `apart`, and have `width`
  // floats in whole vectors. With PAIRS, row i of y has the rows 2i and 2i + 1.
  void (*round_b)(Precision, const float *b, size_t rows, size_t width, size_t apart, float *y);
  // Rounds at most STRIP_ROWS rows of a into `strip`, and says how they lie there. With PAIRS, each
  // element has two steps of the depth.
  Matrix (*round_a)(Precision, Matrix a, size_t rows, size_t depth, float *strip);
};
