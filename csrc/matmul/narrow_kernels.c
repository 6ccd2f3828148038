#include "matmul/narrow_kernels.h"

#include <string.h>

#include "simd/bfloat16.h"
#include "simd/prefetch.h"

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

// The rows lie `apart` in x, and `y_apart` in y.
INLINE void round_rows(Precision precision, const float *x, size_t apart, size_t rows, size_t width,
                       float *y, size_t y_apart) {
  if (precision != PRECISION_PAIRS) {
    for (size_t row = 0; row < rows; row++, x += apart, y += y_apart) {
      size_t at = 0;
      for (; at + 2 * LINE_FLOATS <= width; at += 2 * LINE_FLOATS) {
        prefetch_ahead(x + at, 2 * apart), prefetch_ahead(x + at + LINE_FLOATS, 2 * apart);
        UNROLL for (size_t i = 0; i < 2 * LINE_FLOATS; i += LANES)
            vec_store(y + at + i, vec_round_bfloat16(vec_load(x + at + i)));
      }
      EACH_VECTOR(i, n, width - at,
                  vec_store_n(y + at + i, vec_round_bfloat16(vec_load_n(x + at + i, n)), n));
    }
    return;
  }
  for (size_t row = 0; row < rows; row += 2, y += y_apart) {
    EACH_VECTOR(i, n, width, {
      const vec first = vec_load_n(x + row * apart + i, n);
      const vec second = row + 1 < rows ? vec_load_n(x + (row + 1) * apart + i, n) : vec_zero();
      vec_store_n(y + i, vec_pair_up(first, second), n);
    });
  }
}

static void round_b(Precision precision, const float *b, size_t rows, size_t width, size_t apart,
                    float *y) {
  round_rows(precision, b, apart, rows, width / LANES * LANES, y, apart);
}

static Matrix round_a(Precision precision, Matrix a, size_t rows, size_t depth, float *strip) {
  if (a.across != 1) {
    round_rows(precision, a.data, a.across, depth, rows, strip, STRIP_ROWS);
    return (Matrix){strip, 1, STRIP_ROWS};
  }
  if (precision != PRECISION_PAIRS) {
    round_rows(precision, a.data, a.down, rows, depth, strip, DEEPEST_BLOCK);
    return (Matrix){strip, DEEPEST_BLOCK, 1};
  }
  for (size_t row = 0; row < rows; row++) {
    char *to = (char *)(strip + row * (DEEPEST_BLOCK / 2));
    EACH_VECTOR(i, n, depth, {
      const uvec rounded = (uvec)vec_round_bfloat16(vec_load_n(a.data + row * a.down + i, n));
      const halves bits = CONVERT(halves, rounded >> 16);
      memcpy(to + i * sizeof(uint16_t), &bits, sizeof bits);
    });
  }
  return (Matrix){strip, DEEPEST_BLOCK / 2, 1};
}

DEFINE_KERNELS(narrow) = {widen, round_b, round_a};
