// Writes a vector of channels of a block's moments. They are four rows that lie `stride` apart: a
// pilot value, the sums of d and d * d, where d = x - pilot, and the count.
#pragma once

#include "simd/vector.h"

enum {
  PILOT_SAMPLES = 4,  // of which the pilot is the mean
  ROWS_PER_SUM = 32,  // longer sums drift where values repeat, as they do after a ReLU
};

// Seldom on an image's edge.
INLINE size_t pilot_row(size_t rows, size_t sample) {
  return rows * (3 * sample + 2) / (3 * PILOT_SAMPLES + 1);
}

INLINE void start_moments(vec pilot, size_t rows, size_t stride, float *moments, size_t n) {
  vec_store_n(moments, pilot, n);
  vec_store_n(moments + 3 * stride, vec_splat((float)rows), n);
}

INLINE void add_to_moments(vec sum, vec squares, bool has_earlier, size_t stride, float *moments,
                           size_t n) {
  if (has_earlier)
    sum += vec_load_n(moments + stride, n), squares += vec_load_n(moments + 2 * stride, n);
  vec_store_n(moments + stride, sum, n);
  vec_store_n(moments + 2 * stride, squares, n);
}
