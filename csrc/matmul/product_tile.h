// What a Product's tiles share: finding their rows, and asking for the upcoming memory.
#pragma once

#include "matmul/kernels.h"
#include "simd/prefetch.h"

enum {
  LINES_AT_ONCE = 10,  // a core that asks for more has to wait for the first
  FEWEST_STEPS = 8,
};

// Only `rows` of a tile's rows exist; the rest repeat the last.
INLINE void point_at_rows(const int height, const Product *p, size_t row, size_t rows,
                          const float *a[]) {
  UNROLL for (int i = 0; i < height; i++) {
    a[i] = p->a + p->a_rows[row + size_min(i, rows - 1)];
    PIN_POINTER(a[i]);
  }
}

// A tile pauses to prefetch after every few steps of the depth: an even number, or all.
typedef struct {
  Prefetcher memory;
  size_t steps;
} Ahead;

// Narrow products do few FMAs for each line of memory, and must ask for it all the while.
static Ahead plan_prefetches(const Product *p, size_t tiles) {
  const size_t lines = (p->upcoming[0].length + p->upcoming[1].length) / LINE_FLOATS;
  if (lines == 0) return (Ahead){.steps = p->depth};
  const size_t steps =
      size_max(FEWEST_STEPS, round_up(LINES_AT_ONCE * tiles * p->depth / lines, 2));
  return (Ahead){start_prefetching(p->upcoming, tiles * divide_up(p->depth, steps)), steps};
}
