// A tile for a product with few columns, which would leave wide vectors part empty or waiting for
// their broadcasts. Each column takes two lanes, for an even step of the depth and the next one, so
// one broadcast serves both steps. Its sums have an order of their own.
#pragma once

#include "matmul/product_tile.h"
#include "matmul/tile.h"

#ifdef HAS_PAIRED_TILE
enum { PAIRED_ROWS = 8, PAIRED_COLUMNS = LANES / 2, MOST_PAIRED_VECTORS = 3 };
_Static_assert(MOST_PAIRED_VECTORS *PAIRED_COLUMNS == MOST_PAIRED_COLUMNS, "callers go by that");

INLINE void store_pairs(const int width, Sums sums, const Product *p, size_t row, size_t rows) {
  const ivec evens = 2 * vec_lane_numbers();
  const Epilogue e = p->epilogue;
  UNROLL for (int i = 0; i < PAIRED_ROWS; i++) {
    if ((size_t)i == rows) break;
    UNROLL for (int j = 0; j < width; j += 2) {
      const vec left = sums[i][j], right = sums[i][size_min(j + 1, width - 1)];
      const size_t column = j * PAIRED_COLUMNS, n = size_min(LANES, p->columns - column),
                   at = p->c_rows[row + i] + column;
      vec sum = vec_permute_two(left, right, evens) + vec_permute_two(left, right, evens + 1);
      vec_store_n(p->c + at, vec_finish(sum, &e, column, at, n), n);
    }
  }
}

INLINE void paired_tile(const int width, const Product *p, size_t row, size_t rows, Ahead *ahead) {
  PIN_POINTER(p);
  const ivec lanes = vec_lane_numbers(), interleaved = lanes / 2 + lanes % 2 * LANES;
  const size_t b_down = p->b_down ? p->b_down : round_up(width * PAIRED_COLUMNS, LANES);
  const float *a[PAIRED_ROWS], *b = p->b;
  Sums sums;
  clear_sums(PAIRED_ROWS, width, sums);
  point_at_rows(PAIRED_ROWS, p, row, rows, a);
  const size_t *step = p->a_steps, *end = step + p->depth;
  do {
    PIN_POINTER(ahead);
    prefetch_some(&ahead->memory);
    const size_t *pause = step + size_min(ahead->steps, (size_t)(end - step));
    do {
      vec weights[MOST_PAIRED_VECTORS];
      UNROLL for (int j = 0; j < width; j++) weights[j] =
          vec_permute_two(vec_load(b + j / 2 * LANES), vec_load(b + b_down + j / 2 * LANES),
                          interleaved + j % 2 * PAIRED_COLUMNS);
      UNROLL for (int i = 0; i < PAIRED_ROWS; i++) {
        const vec pair = vec_splat_pair(a[i] + *step);
        UNROLL for (int j = 0; j < width; j++) sums[i][j] = vec_fma(pair, weights[j], sums[i][j]);
      }
      b += 2 * b_down;
    } while ((step += 2) != pause);
  } while (step != end);
  PIN_POINTER(p);
  store_pairs(width, sums, p, row, rows);
}

#define DEFINE_PAIRED(WIDTH)                                                   \
  NOINLINE void multiply_paired_##WIDTH(const Product *p, Ahead *ahead) {      \
    for (size_t row = 0; row < p->rows; row += PAIRED_ROWS)                    \
      paired_tile(WIDTH, p, row, size_min(PAIRED_ROWS, p->rows - row), ahead); \
  }
DEFINE_PAIRED(1)
DEFINE_PAIRED(2)
DEFINE_PAIRED(3)

static void multiply_paired(const Product *p) {
  static void (*const widths[])(const Product *, Ahead *) = {multiply_paired_1, multiply_paired_2,
                                                             multiply_paired_3};
  Ahead ahead = plan_prefetches(p, divide_up(p->rows, PAIRED_ROWS));
  widths[(p->columns - 1) / PAIRED_COLUMNS](p, &ahead);
}
#endif
