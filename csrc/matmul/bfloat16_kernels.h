// Products whose operands are rounded to bfloat16, and whose sums are floats.
#pragma once

#include "matmul/gemm_kernels.h"

struct bfloat16_kernels {
  FormatKernels rounded;  // as floats, for the FMA
  FormatKernels pairs;    // two steps of the depth in each word; all NULL on most instruction sets
  bool has_instruction;   // for pairs, though only some CPUs do; otherwise they run on its twin
};
