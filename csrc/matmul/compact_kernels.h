#pragma once

#include "base/size.h"
#include "matmul/gemm_kernels.h"

struct compact_kernels {
  // These rows and columns as a contiguous matrix of floats.
  void (*widen)(const Compact *, Span rows, Span columns, float *y);
};
