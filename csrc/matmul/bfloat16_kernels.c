#include "matmul/bfloat16_kernels.h"

#include <string.h>

#include "simd/bfloat16.h"
#include "simd/prefetch.h"

#if defined(DOT_PAIRS_INSTRUCTION) || defined(HAS_PAIRS_TWIN)
#define HAS_PAIRS
enum { STEPS_PER_WORD = 2, HAS_SCALES = false };
typedef vec Sum;
#define add_products vec_dot_pairs
#ifndef DOT_PAIRS_INSTRUCTION
#define FEWER_VARIANTS  // only tests choose the instruction's twin
#endif
#include "matmul/block_walk.h"
#endif

extern DEFINE_KERNELS(gemm);

// Rounds rows that lie `apart` in x to rows that lie `y_apart` in y, which may be x.
typedef void Rounding(const float *x, size_t apart, size_t rows, size_t width, float *y,
                      size_t y_apart);

static void round_rows(const float *x, size_t apart, size_t rows, size_t width, float *y,
                       size_t y_apart) {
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
}

static void pack_b(Rounding *round, Matrix b, size_t depth, size_t columns, float *panels) {
  // A few whole vectors are rounded straight from their rows, as attention's are.
  const bool is_direct = b.across == 1 && columns % LANES == 0 && columns <= 4 * LINE_FLOATS;
  if (!is_direct) ISA_SYMBOL(gemm).float32.pack_b(b, depth, columns, panels);
  for (size_t column = 0; column < columns; column += PANEL) {
    const size_t width = size_min(PANEL, round_up(columns - column, LANES));
    float *panel = panels + column * depth;
    round(is_direct ? b.data + column : panel, is_direct ? b.down : width, depth, width, panel,
          width);
  }
}

static void pack_rounded_b(Matrix b, size_t depth, size_t columns, float *panels) {
  pack_b(round_rows, b, depth, columns, panels);
}

static Strips pack_rounded_a(Matrix a, size_t rows, size_t depth, float *strips) {
  if (a.across == 1) {
    round_rows(a.data, a.down, rows, depth, strips, depth);
    return (Strips){{strips, depth, 1}, STRIP_ROWS * depth};
  }
  const Strips packed = ISA_SYMBOL(gemm).float32.pack_a(a, rows, depth, strips);
  round_rows(strips, 0, 1, round_up(rows, STRIP_ROWS) * depth, strips, 0);
  return packed;
}

#ifdef HAS_PAIRS
typedef uint64_t Neighbours __attribute__((vector_size(sizeof(vec))));
typedef uint32_t Pairs __attribute__((vector_size(sizeof(vec) / 2)));

// Row i of y gets the rows 2i and 2i + 1.
static void pair_rows(const float *x, size_t apart, size_t rows, size_t width, float *y,
                      size_t y_apart) {
  for (size_t row = 0; row < rows; row += 2, y += y_apart) {
    EACH_VECTOR(i, n, width, {
      const vec first = vec_load_n(x + row * apart + i, n);
      const vec second = row + 1 < rows ? vec_load_n(x + (row + 1) * apart + i, n) : vec_zero();
      vec_store_n(y + i, vec_pair_up(first, second), n);
    });
  }
}

static void pack_paired_b(Matrix b, size_t depth, size_t columns, float *panels) {
  pack_b(pair_rows, b, depth, columns, panels);
}

static Strips pack_paired_a(Matrix a, size_t rows, size_t depth, float *strips) {
  if (a.across != 1) {
    const Strips packed = ISA_SYMBOL(gemm).float32.pack_a(a, rows, depth, strips);
    for (size_t row = 0; row < rows; row += STRIP_ROWS, strips += packed.apart)
      pair_rows(strips, STRIP_ROWS, depth, STRIP_ROWS, strips, STRIP_ROWS);
    return packed;
  }
  for (size_t row = 0; row < rows; row++) {
    char *to = (char *)(strips + row * depth);
    EACH_VECTOR(i, n, depth, {
      const Neighbours rounded =
          (Neighbours)vec_round_bfloat16(vec_load_n(a.data + row * a.down + i, n));
      const Pairs pairs = CONVERT(Pairs, rounded | rounded >> 48);
      memcpy(to + i * sizeof(uint16_t), &pairs, round_up(n, 2) * sizeof(uint16_t));
    });
  }
  return (Strips){{strips, depth, 1}, STRIP_ROWS * depth};
}
#endif

static void multiply_floats(const BlockProduct *p) { ISA_SYMBOL(gemm).float32.multiply(p); }

DEFINE_KERNELS(bfloat16) = {
    .rounded = {multiply_floats, pack_rounded_a, pack_rounded_b, false},
#ifdef HAS_PAIRS
    .pairs = {multiply, pack_paired_a, pack_paired_b, false},
#endif
#ifdef DOT_PAIRS_INSTRUCTION
    .has_instruction = true,
#endif
};
