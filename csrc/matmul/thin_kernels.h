// Products of floats with at most half a vector of columns, such as an adapter's. The usual tile
// would leave lanes empty. Here they run along the depth, and are added up at the end.
// Only gemm_kernels.c includes this.
#pragma once

#include "matmul/line_kernels.h"

enum { THIN_ROWS = 3, THIN_COLUMNS = LANES / 2 };

// Each column is one run, with zeros up to a whole vector. Columns of zeros fill the tile.
static void pack_thin_b(Matrix b, size_t depth, size_t columns, float *packed) {
  const size_t apart = round_up(depth, LANES);
  for (size_t k = 0; k < depth; k += LANES) {
    _Alignas(64) float square[LANES * LANES];
    if (b.across == 1) {
      for (size_t i = 0; i < LANES; i++)
        vec_store(square + i * LANES,
                  k + i < depth ? vec_load_n(b.data + (k + i) * b.down, columns) : vec_zero());
      transpose(square, LANES, THIN_COLUMNS, packed + k, apart);
      continue;
    }
    for (size_t j = 0; j < THIN_COLUMNS; j++)
      vec_store(packed + j * apart + k,
                j < columns ? load_up_to(b.data + j * b.across, k, depth) : vec_zero());
  }
}

// Lane j gets the sum of vector j's lanes.
INLINE vec summed_lanes(vec sums[THIN_COLUMNS]) {
  UNROLL for (int half = THIN_COLUMNS / 2; half > 0; half /= 2) {
    UNROLL for (int j = 0; j < half; j++) {
      const Halves both = halves_of(sums[j], sums[j + half], half);
      sums[j] = both.own + both.other;
    }
  }
  return sums[0] + vec_permute(sums[0], vec_lane_numbers() ^ THIN_COLUMNS);
}

// Rows past the last repeat it.
INLINE void multiply_thin_tile(const BlockProduct *p, size_t row) {
  const size_t depth = p->depth, apart = round_up(depth, LANES), ahead = THIN_ROWS * p->a.down;
  const float *a[THIN_ROWS], *b = p->b.data;
  vec sums[THIN_ROWS][THIN_COLUMNS];
  UNROLL for (size_t i = 0; i < THIN_ROWS; i++) {
    UNROLL for (size_t j = 0; j < THIN_COLUMNS; j++) sums[i][j] = vec_zero();
  }
  UNROLL for (size_t i = 0; i < THIN_ROWS; i++) a[i] =
      p->a.data + size_min(row + i, p->rows - 1) * p->a.down;
  EACH_VECTOR(k, n, depth, {
    vec values[THIN_ROWS];
    UNROLL for (size_t i = 0; i < THIN_ROWS; i++) {
      values[i] = vec_load_n(a[i] + k, n);
      prefetch_ahead(a[i] + k, ahead);
    }
    UNROLL for (size_t j = 0; j < THIN_COLUMNS; j++) {
      vec weights = vec_load(b + j * apart + k);
      PIN_VECTOR(weights);
      UNROLL for (size_t i = 0; i < THIN_ROWS; i++) sums[i][j] =
          vec_fma(values[i], weights, sums[i][j]);
    }
  });
  const size_t n = p->columns;
  UNROLL for (size_t i = 0; i < THIN_ROWS; i++) {
    if (row + i == p->rows) break;
    const size_t at = (row + i) * p->y_down;
    const Epilogue e = epilogue_at(p->epilogue, 0, at);
    vec sum = summed_lanes(sums[i]);
    if (e.bias) sum += vec_load_tail(e.bias, n);
    if (e.addend) sum += vec_load_tail(e.addend, n);
    vec_store_tail(p->y + at, vec_clamp(sum, e.clamp.low, e.clamp.high), n);
  }
}

static void multiply_thin(const BlockProduct *p) {
  for (size_t row = 0; row < p->rows; row += THIN_ROWS) multiply_thin_tile(p, row);
}
