// Products whose operands are rounded to 16-bit integers, and whose sums cannot overflow.
//
// A line is one row of a, or one column of b, within a block of the depth. Each is divided by a
// scale of its own, so that its 2-norm is at most 46,000 and each value fits. By the Cauchy-Schwarz
// inequality, a sum of products then stays below 2^31. Integer sums are exact, and the scales are
// computed in one fixed order, so every instruction set gives the same bits.
#pragma once

#include "base/size.h"
#include "matmul/gemm_kernels.h"

// Word i of a packed line has step i and step i + half, which needs no shuffles. After the last
// word comes the scale, and then room up to a whole vector.
static inline size_t short_words(size_t depth) { return round_up(divide_up(depth, 2) + 1, 16); }

struct int16_kernels {
  FormatKernels shorts;
  FormatKernels vnni;    // all NULL where the instruction set has no such extension
  bool has_instruction;  // that multiplies shorts; otherwise they run on its twin
};
