// The tile for int8 on Arm's i8mm, which multiplies two rows by two columns, of eight bytes each.
// So a step takes two words, and sums[i][j] and sums[i + 1][j] hold the left and the right square
// of those two rows. A last, odd row is taken twice.
#include "simd/vector.h"

#ifdef BYTE_SQUARES_INSTRUCTION
enum { STEPS_PER_WORD = 4, HAS_SCALES = true };
typedef ivec Sum;

#define WORDS_PER_STEP 2
#define add_products BYTE_SQUARES_INSTRUCTION
#define ADD_STEP(height, width, sums, a_at_i, b_at_j)                                   \
  do {                                                                                  \
    float32x2_t halves[MOST_TILE_ROWS];                                                 \
    UNROLL for (int i = 0; i < (height); i++) halves[i] = vld1_f32(a_at_i);             \
    UNROLL for (int j = 0; j < (width); j++) {                                          \
      const vec left = vec_load(b_at_j), right = vec_load((b_at_j) + LANES);            \
      UNROLL for (int i = 0; i < (height); i += 2) {                                    \
        const vec rows = vcombine_f32(halves[i], halves[i + 1 < (height) ? i + 1 : i]); \
        add_products(rows, left, sums[i][j]);                                           \
        add_products(rows, right, sums[i + 1][j]);                                      \
      }                                                                                 \
    }                                                                                   \
  } while (0)
#define SUM_OF_ROW(sums, i, j)                                                   \
  ((ivec)((i) % 2 ? vzip2q_s64((int64x2_t)sums[i - 1][j], (int64x2_t)sums[i][j]) \
                  : vzip1q_s64((int64x2_t)sums[i][j], (int64x2_t)sums[i + 1][j])))
#include "matmul/block_walk.h"

void ISA_SYMBOL(multiply_squares)(const BlockProduct *p) { multiply(p); }
#endif
