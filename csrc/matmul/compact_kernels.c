#include "matmul/compact_kernels.h"

#include <string.h>

#include "matmul/few_rows_kernels.h"
#include "simd/vector.h"

typedef uint16_t halves __attribute__((vector_size(LANES * sizeof(uint16_t))));
typedef int16_t shorts __attribute__((vector_size(LANES * sizeof(int16_t))));
typedef int8_t bytes __attribute__((vector_size(LANES)));

static void widen(const Compact *matrix, Span rows, Span columns, float *y) {
  const Compact m = *matrix;
  for (size_t row = rows.first; row < rows.first + rows.count; row++, y += columns.count) {
    const size_t start = row * m.columns + columns.first;
    if (!m.scales) {
      EACH_VECTOR(i, n, columns.count, {
        halves bits = {0};
        memcpy(&bits, (const uint16_t *)m.elements + start + i, n * sizeof(uint16_t));
        vec_store_n(y + i, (vec)(CONVERT(uvec, bits) << 16), n);
      });
      continue;
    }
    EACH_VECTOR(i, n, columns.count, {
      bytes steps = {0};
      memcpy(&steps, (const int8_t *)m.elements + start + i, n);
      const vec scale =
          m.scales_by_row ? vec_splat(m.scales[row]) : vec_load_n(m.scales + columns.first + i, n);
      // In one go, GCC would convert lane by lane.
      vec_store_n(y + i, CONVERT(vec, CONVERT(ivec, CONVERT(shorts, steps))) * scale, n);
    });
  }
}

DEFINE_KERNELS(compact) = {widen, multiply_few_rows, finish_row};
