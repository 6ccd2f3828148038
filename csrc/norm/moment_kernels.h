// A batch norm's statistics, taken a block at a time by the layer that writes its input.
#pragma once

#include "base/size.h"
#include "norm/kernels.h"
#include "norm/moment_sums.h"

enum { MOMENT_VECTORS = 4 };

INLINE void moments_of_strip(const size_t vectors, const float *x, size_t rows, size_t stride,
                             float *moments, size_t n) {
  vec pilots[MOMENT_VECTORS], sums[MOMENT_VECTORS], squares[MOMENT_VECTORS];
  UNROLL for (size_t j = 0; j < vectors; j++) {
    pilots[j] = vec_zero();
    UNROLL for (size_t i = 0; i < PILOT_SAMPLES; i++) pilots[j] +=
        vec_load_n(x + pilot_row(rows, i) * stride + j * LANES, n) * (1.f / PILOT_SAMPLES);
    start_moments(pilots[j], rows, stride, moments + j * LANES, n);
  }
  for (size_t first = 0; first < rows; first += ROWS_PER_SUM) {
    UNROLL for (size_t j = 0; j < vectors; j++) sums[j] = squares[j] = vec_zero();
    for (size_t row = first; row < size_min(first + ROWS_PER_SUM, rows); row++) {
      UNROLL for (size_t j = 0; j < vectors; j++) {
        vec d = vec_load_n(x + row * stride + j * LANES, n) - pilots[j];
        sums[j] += d;
        squares[j] = vec_fma(d, d, squares[j]);
      }
    }
    UNROLL for (size_t j = 0; j < vectors; j++)
        add_to_moments(sums[j], squares[j], first > 0, stride, moments + j * LANES, n);
  }
}

// For a block that is in the cache. The rows of x and of the moments are `stride` apart.
static void take_moments(const float *x, size_t rows, size_t columns, size_t stride,
                         float *moments) {
  for (size_t i = 0; rows == 0 && i < MOMENT_ROWS; i++) {
    EACH_VECTOR(c, n, columns, vec_store_n(moments + i * stride + c, vec_zero(), n));
  }
  if (rows == 0) return;
  size_t c = 0;
  for (; c + MOMENT_VECTORS * LANES <= columns; c += MOMENT_VECTORS * LANES)
    moments_of_strip(MOMENT_VECTORS, x + c, rows, stride, moments + c, LANES);
  if (c + 2 * LANES <= columns)
    moments_of_strip(2, x + c, rows, stride, moments + c, LANES), c += 2 * LANES;
  EACH_VECTOR(rest, n, columns - c,
              moments_of_strip(1, x + c + rest, rows, stride, moments + c + rest, n));
}

// The pilot moves to the mean of all the parts, where the squares do not cancel.
static void merge_moments(const float *parts, Extent extent, float *moments) {
  const size_t columns = extent.stride;
  const float *end = parts + extent.rows * MOMENT_ROWS * columns;
#define EACH_PART(...)                                                         \
  for (const float *part = parts; part < end; part += MOMENT_ROWS * columns) { \
    const vec shift = vec_load_n(part + c, n) - mean,                          \
              part_sum = vec_load_n(part + columns + c, n),                    \
              rows = vec_load_n(part + 3 * columns + c, n),                    \
              moved = vec_fma(shift, rows, part_sum);                          \
    __VA_ARGS__;                                                               \
  }
  EACH_VECTOR(c, n, extent.channels, {
    vec mean = vec_load_n(parts + c, n), total = vec_zero(), sum = total, square = total;
    EACH_PART(sum += moved, total += rows)
    mean += sum / vec_max(vec_splat(1), total);
    sum = vec_zero();
    EACH_PART(sum += moved,
              square += vec_fma(shift, part_sum + moved, vec_load_n(part + 2 * columns + c, n)))
    vec_store_n(moments + c, mean, n);
    vec_store_n(moments + columns + c, sum, n);
    vec_store_n(moments + 2 * columns + c, square, n);
    vec_store_n(moments + 3 * columns + c, total, n);
  });
}
