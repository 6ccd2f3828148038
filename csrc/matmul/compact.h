// Frozen matrices that are held as bfloat16, or as int8 with a scale for each row or each column.
#pragma once

#include "base/call.h"
#include "matmul/gemm_kernels.h"

#define COMPACT(X)           \
  X(OptionalIntegers, words) \
  X(OptionalFloats, scales)  \
  X(OptionalFlag, scales_by_row)

typedef struct {
  COMPACT(DECLARE_ARGUMENT)
} CompactArguments;

// Its elements are NULL if the words are absent.
static inline Compact compact_matrix(Call *call, const CompactArguments *args, size_t rows,
                                     size_t columns) {
  const float *scales = BUFFER(scales, args->scales_by_row ? rows : columns);
  const void *elements = BUFFER(words, divide_up(size_mul(rows, columns), scales ? 4 : 2));
  return (Compact){elements, scales, args->scales_by_row, columns};
}
