// Products whose operands are rounded to 8-bit integers.
//
// A few large values would leave the rest of their line no precision. So each 64 steps of both
// operands are first rotated, by fixed signs and a Hadamard matrix. That keeps their product, and
// spreads an outlier over all 64. A line's scale is then its largest value over 127. Integer sums
// are exact, so every instruction set gives the same bits.
#pragma once

#include "base/size.h"
#include "matmul/gemm_kernels.h"

// A packed line's words, its scale, perhaps an offset, and room up to a whole vector.
static inline size_t byte_words(size_t depth) { return round_up(2 * divide_up(depth, 8) + 2, 16); }

// The last two are all NULL where the instruction set has no such extension.
struct int8_kernels {
  FormatKernels widened;  // the same integers, on the tile for int16
  FormatKernels bytes;    // VNNI, or Arm's sdot
  FormatKernels squares;  // Arm's i8mm
};
