// The register tile under all products: of matrices, of convolutions and of Winograd's planes.
// It holds `height` rows by `width` vectors of sums. Its users differ only in where they find the
// operands of each step.
//
// It multiplies floats, unless the file that includes it has first described another instruction:
//   add_products(a, b, sum)    the instruction, as a macro
//   Sum                        the type of a vector of sums
//   STEPS_PER_WORD             how many steps of the depth share 32 bits of an operand
//   HAS_SCALES                 whether each row of a and each column of b ends in a float, by which
//                              its sums are multiplied
// and where they apply:
//   HAS_OFFSETS                whether an integer follows b's scale, by which the sums are too
//   large WORDS_PER_STEP, ADD_STEP, SUM_OF_ROW   for an instruction that takes two rows at once
#pragma once

#include "simd/vector.h"

#ifndef add_products
#define add_products vec_fma
typedef vec Sum;
enum { STEPS_PER_WORD = 1, HAS_SCALES = false };
#endif

#ifndef HAS_OFFSETS
#define HAS_OFFSETS false
#endif
#ifndef WORDS_PER_STEP
#define WORDS_PER_STEP 1
#define SUM_OF_ROW(sums, i, j) sums[i][j]
#endif

enum { TILE_ROWS = 6, MOST_TILE_ROWS = 16, MOST_TILE_VECTORS = TILE_VECTORS + 1 };

typedef Sum Sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
typedef vec Results[MOST_TILE_ROWS][MOST_TILE_VECTORS];

INLINE void clear_sums(const int height, const int width, Sums sums) {
  UNROLL for (int i = 0; i < height + height % WORDS_PER_STEP; i++) {
    UNROLL for (int j = 0; j < width; j++) sums[i][j] = (Sum){0};
  }
}

// One step of the depth. The last two are the addresses of row i's element of a, and of vector j
// of b.
#ifndef ADD_STEP
#define ADD_STEP(height, width, sums, a_at_i, b_at_j)                                       \
  do {                                                                                      \
    vec weights[MOST_TILE_VECTORS];                                                         \
    UNROLL for (int j = 0; j < (width); j++) weights[j] = vec_load(b_at_j);                 \
    UNROLL for (int i = 0; i < (height); i++) {                                             \
      const vec value = STEPS_PER_WORD > 1 ? vec_splat_word(a_at_i) : vec_splat(*(a_at_i)); \
      UNROLL for (int j = 0; j < (width); j++) sums[i][j] =                                 \
          add_products(value, weights[j], sums[i][j]);                                      \
      if (i % 2) KEEP_ORDER();                                                              \
    }                                                                                       \
  } while (0)
#endif

// The sums as floats. a and b are just past their last step, where any scales lie.
INLINE void take_results(const int height, const int width, Sums sums, const float *a,
                         size_t a_down, const float *b, size_t b_down, Results results) {
  UNROLL for (int i = 0; i < height; i++) {
    UNROLL for (int j = 0; j < width; j++) {
      Sum sum = SUM_OF_ROW(sums, i, j);
      if (HAS_OFFSETS) sum -= (Sum)vec_load(b + b_down + j * LANES);
      results[i][j] = CONVERT(vec, sum);
      if (HAS_SCALES) results[i][j] *= a[i * a_down] * vec_load(b + j * LANES);
    }
  }
}
