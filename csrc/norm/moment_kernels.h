// A batch norm's statistics, taken a block at a time by the layer that writes its input.
// Moments are three rows: a pilot value, and the sums of d and d * d, where d = x - pilot.
#pragma once

#include "base/size.h"
#include "simd/vector.h"

enum {
  MOMENT_VECTORS = 4,
  PILOT_SAMPLES = 4,
  ROWS_PER_SUM = 32,  // longer sums drift where values repeat, as they do after a ReLU
};

INLINE void moments_of_strip(const size_t vectors, const float *x, size_t rows, size_t stride,
                             float *moments, size_t n) {
  vec pilots[MOMENT_VECTORS], sums[MOMENT_VECTORS], squares[MOMENT_VECTORS];
  UNROLL for (size_t j = 0; j < vectors; j++) {
    pilots[j] = vec_zero();
    UNROLL for (size_t i = 0; i < PILOT_SAMPLES; i++) {
      size_t row = rows * (3 * i + 2) / (3 * PILOT_SAMPLES + 1);  // seldom on an image's edge
      pilots[j] += vec_load_n(x + row * stride + j * LANES, n) * (1.f / PILOT_SAMPLES);
    }
    vec_store_n(moments + j * LANES, pilots[j], n);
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
    UNROLL for (size_t j = 0; j < vectors; j++) {
      float *sum = moments + stride + j * LANES, *square = sum + stride;
      if (first) sums[j] += vec_load_n(sum, n), squares[j] += vec_load_n(square, n);
      vec_store_n(sum, sums[j], n);
      vec_store_n(square, squares[j], n);
    }
  }
}

// For a block that is in the cache. The rows of x and of the moments are `stride` apart.
static void take_moments(const float *x, size_t rows, size_t columns, size_t stride,
                         float *moments) {
  size_t c = 0;
  for (; c + MOMENT_VECTORS * LANES <= columns; c += MOMENT_VECTORS * LANES)
    moments_of_strip(MOMENT_VECTORS, x + c, rows, stride, moments + c, LANES);
  if (c + 2 * LANES <= columns)
    moments_of_strip(2, x + c, rows, stride, moments + c, LANES), c += 2 * LANES;
  EACH_VECTOR(rest, n, columns - c,
              moments_of_strip(1, x + c + rest, rows, stride, moments + c + rest, n));
}

// Adds the moments of `rows` more rows to those of `earlier` rows. The pilot moves to the mean of
// them all, where the squares do not cancel.
static void merge_moments(const float *more, size_t rows, float *moments, size_t earlier,
                          size_t columns) {
  const float counts[2] = {(float)earlier, (float)rows}, share = 1 / (float)(earlier + rows);
  EACH_VECTOR(c, n, columns, {
    vec pilots[2], sums[2], sum = vec_zero(), square = sum;
    UNROLL for (size_t i = 0; i < 2; i++) {
      pilots[i] = vec_load_n((i ? more : moments) + c, n);
      sums[i] = vec_load_n((i ? more : moments) + columns + c, n);
    }
    vec mean = pilots[0] + ((pilots[1] - pilots[0]) * counts[1] + sums[0] + sums[1]) * share;
    UNROLL for (size_t i = 0; i < 2; i++) {
      vec shift = pilots[i] - mean, moved = vec_fma(shift, vec_splat(counts[i]), sums[i]);
      sum += moved;
      square +=
          vec_fma(shift, sums[i] + moved, vec_load_n((i ? more : moments) + 2 * columns + c, n));
    }
    vec_store_n(moments + c, mean, n);
    vec_store_n(moments + columns + c, sum, n);
    vec_store_n(moments + 2 * columns + c, square, n);
  });
}
