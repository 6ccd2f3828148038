// The tile for int8 on Arm's i8mm, which multiplies two rows by two columns, of eight bytes each.
// So a step takes two words, and sums[i][j] and sums[i + 1][j] hold the left and the right square
// of those two rows. A last, odd row is taken twice.
#include "simd/vector.h"

#ifdef BYTE_SQUARES_INSTRUCTION
enum { STEPS_PER_WORD = 4, HAS_SCALES = true };
typedef ivec Sum;

#define WORDS_PER_STEP 2
#define add_products BYTE_SQUARES_INSTRUCTION
#define ADD_STEP(height, width, sums, a_at_i, b_at_j)                             \
  do {                                                                            \
    vec pairs[MOST_TILE_ROWS / 2];                                                \
    UNROLL for (int i = 0; i < (height); i++) {                                   \
      const float32x2_t row = vld1_f32(a_at_i);                                   \
      pairs[i / 2] = vcombine_f32(i % 2 ? vget_low_f32(pairs[i / 2]) : row, row); \
    }                                                                             \
    UNROLL for (int j = 0; j < (width); j++) {                                    \
      const vec left = vec_load(b_at_j), right = vec_load((b_at_j) + LANES);      \
      UNROLL for (int i = 0; i < (height); i += 2) {                              \
        add_products(pairs[i / 2], left, sums[i][j]);                             \
        add_products(pairs[i / 2], right, sums[i + 1][j]);                        \
      }                                                                           \
      KEEP_ORDER();                                                               \
    }                                                                             \
  } while (0)
#define SUM_OF_ROW(sums, i, j)                                                   \
  ((ivec)((i) % 2 ? vzip2q_s64((int64x2_t)sums[i - 1][j], (int64x2_t)sums[i][j]) \
                  : vzip1q_s64((int64x2_t)sums[i][j], (int64x2_t)sums[i + 1][j])))
#include "matmul/block_walk.h"

void ISA_SYMBOL(multiply_squares)(const BlockProduct *p) { multiply(p); }
#endif
