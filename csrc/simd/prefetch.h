// Kernels that jump around in memory defeat the CPU's own prefetcher, so they ask ahead.
#pragma once

#include "base/size.h"
#include "base/upcoming.h"
#include "simd/inline.h"

enum { LINE_FLOATS = 16 };

// Asks for the memory `distance` floats on, which need not exist.
INLINE void prefetch_ahead(const float *p, size_t distance) {
  __builtin_prefetch((const void *)((uintptr_t)p + distance * sizeof(float)));
}

// Spreads two stretches of upcoming memory over a kernel's tiles.
typedef struct {
  const float *next[2];
  size_t left[2], per_tile[2];  // cache lines
} Prefetcher;

INLINE Prefetcher start_prefetching(const Upcoming memory[2], size_t tiles) {
  Prefetcher p;
  UNROLL for (int i = 0; i < 2; i++) {
    p.next[i] = memory[i].data;
    p.left[i] = memory[i].length / LINE_FLOATS;
    p.per_tile[i] = p.left[i] ? divide_up(p.left[i], size_max(tiles, 1)) : 0;
  }
  return p;
}

INLINE void prefetch_some(Prefetcher *p) {
  UNROLL for (int i = 0; i < 2; i++) {
    if (p->left[i] == 0) continue;
    size_t lines = size_min(p->left[i], p->per_tile[i]);
    p->left[i] -= lines;
    for (; lines > 0; lines--, p->next[i] += LINE_FLOATS) __builtin_prefetch(p->next[i], 0, 2);
  }
}
