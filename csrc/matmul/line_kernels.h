// For kernels that take each line on its own, as the integer formats do. A line is one row of a, or
// one column of b, within a block of the depth.
#pragma once

#include "base/size.h"
#include "matmul/gemm_kernels.h"
#include "simd/prefetch.h"
#include "simd/vector.h"

// The most that a packed line takes.
enum { LINE_WORDS = DEEPEST_INTEGERS / 2 + 16 };

// Step k of line i is at data[i * stride + k] if the lines run `along` memory, and otherwise at
// data[k * stride + i].
typedef struct {
  const float *data;
  size_t count, depth, stride;
} Lines;

// Quantising takes about as long as memory needs to deliver a line, so the two must overlap. This
// is how far on, in floats, to ask for what comes `later`. But the tile fetches a band, and the
// next.
INLINE size_t distance_ahead(size_t lines, size_t later) { return lines > BAND_ROWS ? later : 0; }

INLINE vec load_up_to(const float *p, size_t at, size_t end) {
  return at >= end ? vec_zero() : vec_load_n(p + at, size_min(end - at, LANES));
}

// One round of summing up two vectors at once. Lanes without the bit `half` belong to a, and the
// rest to b. Each has its own value, and the one that lies `half` away.
typedef struct {
  vec own, other;
} Halves;

INLINE Halves halves_of(vec a, vec b, const int half) {
  const ivec is_of_a = (vec_lane_numbers() & half) == 0;
  return (Halves){vec_select(is_of_a, a, b),
                  vec_permute(vec_select(is_of_a, b, a), vec_lane_numbers() ^ half)};
}

// Writes the first `rows` columns of a square as rows.
NOINLINE void transpose(const float *square, size_t apart, size_t rows, float *y, size_t y_apart) {
  vec turned[LANES];
  UNROLL for (size_t i = 0; i < LANES; i++) turned[i] = vec_load(square + i * apart);
  vec_transpose(turned);
  UNROLL for (size_t i = 0; i < LANES; i++) {
    if (i < rows) vec_store(y + i * y_apart, turned[i]);
  }
}

// Where the vector of these columns that starts at `column` lies in the first row of its panel.
INLINE float *panel_place(float *panels, size_t words, size_t columns, size_t column,
                          size_t *down) {
  const size_t start = column / PANEL * PANEL;
  *down = size_min(PANEL, round_up(columns - start, LANES));
  return panels + start * words + column % PANEL;
}
